set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/programs)

add_farseal_program(pages SOURCES pages.cc)
add_library(soak_main OBJECT soak/main.cc)
add_farseal_program(soak SOURCES soak/library.cc LINUX_LIBRARIES soak_main STATIC_LIBRARIES soak_main)
add_executable(soak-unmodified soak/unmodified.cc)
target_link_libraries(soak-unmodified PRIVATE soak_main Threads::Threads)
add_farseal_program(yielding SOURCES yielding.cc forced_faults.S)
add_executable(vector_state vector_state.cc held_vectors.S)
target_link_libraries(vector_state PRIVATE farseal-guest Threads::Threads)
target_link_options(vector_state PRIVATE -static -Wl,--gc-sections -Wl,--strip-debug)
add_executable(bochs_boot_sector bochs_boot_sector.S)
set_target_properties(bochs_boot_sector PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_link_options(bochs_boot_sector PRIVATE
  -nostdlib -static -no-pie -fno-sanitize=all -Wl,--build-id=none,--oformat=binary,-Ttext=0x7c00)

# Knows nothing of Farseal, so Linux itself can show what the right results are.
file(GLOB linux_calls_sources CONFIGURE_DEPENDS linux_calls/*.cc)
add_library(linux_calls_objects OBJECT ${linux_calls_sources})
target_compile_options(linux_calls_objects PRIVATE -g)  # in any build, since a test runs it under gdb
foreach(linking static static-pie)
  add_executable(linux_calls-${linking} $<TARGET_OBJECTS:linux_calls_objects>)
  target_link_libraries(linux_calls-${linking} PRIVATE Threads::Threads -${linking})
endforeach()
set_target_properties(linux_calls-static PROPERTIES POSITION_INDEPENDENT_CODE OFF)

add_executable(long_calls long_calls.cc)
target_link_libraries(long_calls PRIVATE -static)

add_executable(network-static network.cc)
target_link_libraries(network-static PRIVATE Threads::Threads -static)

add_executable(hardware-static hardware.cc)
target_link_libraries(hardware-static PRIVATE Threads::Threads -static)

# For `farseal run`.
add_library(unmodified_objects OBJECT
  unmodified/advice.cc unmodified/calls.cc unmodified/crashes.cc unmodified/fairness.cc unmodified/growth.cc
  unmodified/locks.cc unmodified/main.cc unmodified/mappings.cc unmodified/pagemap.cc unmodified/processes.cc
  unmodified/confinement.cc unmodified/userfaults.cc)
foreach(linking dynamic static)
  add_executable(unmodified-${linking} $<TARGET_OBJECTS:unmodified_objects>)
  target_link_libraries(unmodified-${linking} PRIVATE Threads::Threads)
endforeach()
target_link_options(unmodified-static PRIVATE -static)

# Linux's behaviours, one by one. Linux itself is the oracle for the unikernel.
file(GLOB conformance_sources CONFIGURE_DEPENDS conformance/*.cc)
add_library(conformance_objects OBJECT ${conformance_sources})
foreach(linking dynamic static)
  add_executable(conformance-${linking} $<TARGET_OBJECTS:conformance_objects>)
  target_link_libraries(conformance-${linking} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_link_options(conformance-static PRIVATE -static)

add_executable(one_process one_process.cc)

# Far regions as ordinary memory.
add_executable(regions regions/forks.cc regions/main.cc regions/mappings.cc regions/threads.cc regions/transfers.cc)
target_compile_options(regions PRIVATE ${NATIVE_TEST_OPTIONS})
target_link_libraries(regions PRIVATE farseal uring Threads::Threads)
target_link_options(regions PRIVATE -Wl,-z,now)  # a lazy look-up needs more than a tiny stack
