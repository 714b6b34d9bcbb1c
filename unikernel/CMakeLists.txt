add_library(farseal-guest STATIC library/api.cc)

# The names with which the kernel reports a system call that it lacks.
find_file(LINUX_SYSCALL_HEADER asm/unistd_64.h REQUIRED)
file(STRINGS ${LINUX_SYSCALL_HEADER} syscall_names REGEX "^#define __NR_")
list(TRANSFORM syscall_names REPLACE "#define __NR_([a-z0-9_]+) ([0-9]+)" "{\\2, \"\\1\"},")
list(JOIN syscall_names "\n" syscall_names)
file(CONFIGURE OUTPUT syscall_names.inc CONTENT "${syscall_names}\n")

add_executable(farseal-kernel
  main.cc shutdown.cc traps.cc
  machine/boot.S machine/clock.cc machine/cpu.cc machine/launcher_device.cc machine/string.cc machine/traps.S
  memory/address_space.cc memory/page_table.cc memory/paging.cc memory/physical.cc memory/program_memory.cc
  memory/region_list.cc
  process/futex.cc process/loader.cc process/streams.cc process/threads.cc
  syscalls/farseal.cc syscalls/files.cc syscalls/memory.cc syscalls/signals.cc syscalls/syscalls.cc
  syscalls/system.cc syscalls/threads.cc syscalls/time.cc)
set_source_files_properties(machine/string.cc PROPERTIES COMPILE_OPTIONS -ffreestanding)
set_target_properties(farseal-kernel PROPERTIES
  POSITION_INDEPENDENT_CODE OFF SUFFIX .elf RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/kernel.ld)
target_include_directories(farseal-kernel PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(farseal-kernel PRIVATE kernel_flags farseal_adios_kernel farseal_rnic_driver_kernel)
target_link_options(farseal-kernel PRIVATE
  -nostdlib -static -no-pie -fno-sanitize=all -Wl,--build-id=none -Wl,--gc-sections -Wl,-z,max-page-size=4096
  -T ${CMAKE_CURRENT_SOURCE_DIR}/kernel.ld)

# A flat file, because QEMU's multiboot loader takes no 64-bit ELF. The .elf stays for debuggers.
add_custom_command(TARGET farseal-kernel POST_BUILD
  COMMAND ${CMAKE_OBJCOPY} -O binary $<TARGET_FILE:farseal-kernel> ${PROJECT_BINARY_DIR}/lib/farseal-kernel.bin
  BYPRODUCTS ${PROJECT_BINARY_DIR}/lib/farseal-kernel.bin)
