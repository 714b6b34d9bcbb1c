add_library(farseal-guest STATIC library/api.cc)
add_subdirectory(unwind)

# The names with which the kernel reports a system call that it lacks.
find_file(LINUX_SYSCALL_HEADER asm/unistd_64.h REQUIRED)
file(STRINGS ${LINUX_SYSCALL_HEADER} syscall_names REGEX "^#define __NR_")
list(TRANSFORM syscall_names REPLACE "#define __NR_([a-z0-9_]+) ([0-9]+)" "{\\2, \"\\1\"},")
list(JOIN syscall_names "\n" syscall_names)
file(CONFIGURE OUTPUT syscall_names.inc CONTENT "${syscall_names}\n")

set(net_stack ${CMAKE_CURRENT_BINARY_DIR}/cargo/release/libfarseal_net.a)
file(GLOB net_sources CONFIGURE_DEPENDS net/stack/src/*.rs)
add_custom_command(OUTPUT ${net_stack}
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/cargo.sh build --quiet --release --locked
          --target-dir ${CMAKE_CURRENT_BINARY_DIR}/cargo
  COMMAND ${CMAKE_COMMAND} -E touch_nocreate ${net_stack}
  DEPENDS ${net_sources} net/stack/Cargo.toml net/stack/Cargo.lock ${PROJECT_SOURCE_DIR}/scripts/cargo.sh
  COMMENT "Building smoltcp")
add_custom_target(farseal_net_stack DEPENDS ${net_stack})

# What the cluster asks of Linux and its C library, for a machine that boots by itself.
file(GLOB hosted_sources CONFIGURE_DEPENDS hosted/*.cc)
add_hosted_kernel_library(farseal_hosted OBJECT ${hosted_sources})

file(GLOB kernel_sources CONFIGURE_DEPENDS
  *.cc files/*.cc machine/*.cc machine/*.S memory/*.cc net/*.cc process/*.cc shares/*.cc support/*.cc syscalls/*.cc)
add_executable(farseal-kernel ${kernel_sources})
add_dependencies(farseal-kernel farseal_net_stack)
target_compile_options(farseal-kernel PRIVATE -g)  # in any build, for `boot --gdb`
set_source_files_properties(machine/string.cc PROPERTIES COMPILE_OPTIONS "-ffreestanding;-fno-lto")
set_target_properties(farseal-kernel PROPERTIES
  POSITION_INDEPENDENT_CODE OFF SUFFIX .elf RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/kernel.ld)
target_include_directories(farseal-kernel PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(farseal-kernel PRIVATE
  kernel_flags farseal_adios_kernel farseal_forest_kernel farseal_option_table_kernel farseal_rnic_driver_kernel farseal_unwind_kernel farseal_wire_kernel
  farseal_hosted farseal_cluster_kernel stdc++ gcc_eh ${net_stack})
target_link_options(farseal-kernel PRIVATE
  -nostdlib -static -no-pie -fno-sanitize=all -Wl,--build-id=none -Wl,--gc-sections -Wl,-z,max-page-size=4096
  -Wl,--no-relax -T ${CMAKE_CURRENT_SOURCE_DIR}/kernel.ld)

# A flat file, because QEMU's multiboot loader takes no 64-bit ELF. The .elf stays for debuggers.
add_custom_command(TARGET farseal-kernel POST_BUILD
  COMMAND ${CMAKE_OBJCOPY} -O binary $<TARGET_FILE:farseal-kernel> ${PROJECT_BINARY_DIR}/lib/farseal-kernel.bin
  BYPRODUCTS ${PROJECT_BINARY_DIR}/lib/farseal-kernel.bin)

add_subdirectory(roce)
