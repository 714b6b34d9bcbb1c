# Flags for code that runs in the kernel: at the top of the address space, with no C library behind it.
set(kernel_machine_flags
  -mcmodel=kernel -fno-pic -fno-pie -mno-red-zone -fno-stack-protector -fcf-protection=none
  -fno-asynchronous-unwind-tables -fno-sanitize=all -U_FORTIFY_SOURCE)
add_library(kernel_flags INTERFACE)
target_compile_options(kernel_flags INTERFACE ${kernel_machine_flags}
  $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti -fno-threadsafe-statics>)
# The fault path is many small functions in many files, and under emulation each return costs a look-up.
target_compile_options(kernel_flags INTERFACE $<$<CXX_COMPILER_ID:GNU>:-flto>)
# Across files, gcc takes the size of a span for std::dynamic_extent.
target_link_options(kernel_flags INTERFACE "$<$<CXX_COMPILER_ID:GNU>:-flto=auto;-Wno-stringop-overread>")

# A freestanding part of the core, built once for Linux (NAME) and once for the kernel (NAME_kernel).
# The kernel links without libc, which is what proves that the core needs none.
function(add_core_library name)
  add_library(${name} STATIC ${ARGN})
  add_library(${name}_kernel STATIC ${ARGN})
  set_target_properties(${name}_kernel PROPERTIES POSITION_INDEPENDENT_CODE OFF EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(${name}_kernel PRIVATE kernel_flags)
endfunction()

# Hosted C++ for the kernel: it may throw, and use the containers and the part of base/posix/ that
# unikernel/hosted/ provides. It stays out of link-time optimisation, since libstdc++ calls into it.
function(add_hosted_kernel_library name)
  add_library(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE ${kernel_machine_flags} -ffunction-sections -fdata-sections -fno-threadsafe-statics
    -fstack-clash-protection)  # some frames are larger than the guard page of a fiber's stack
endfunction()

# One program for both hosts: NAME-linux, and the static NAME-unikernel.
function(add_farseal_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINUX_LIBRARIES;STATIC_LIBRARIES" ${ARGN})
  add_library(${name}_objects OBJECT ${ARG_SOURCES})
  add_executable(${name}-linux $<TARGET_OBJECTS:${name}_objects>)
  target_link_libraries(${name}-linux PRIVATE farseal ${ARG_LINUX_LIBRARIES} Threads::Threads)
  add_executable(${name}-unikernel $<TARGET_OBJECTS:${name}_objects>)
  target_link_libraries(${name}-unikernel PRIVATE farseal-guest ${ARG_STATIC_LIBRARIES} Threads::Threads)
  target_link_options(${name}-unikernel PRIVATE -static -Wl,--gc-sections -Wl,--strip-debug)
endfunction()
