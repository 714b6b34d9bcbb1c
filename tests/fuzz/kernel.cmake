set(sources
  crypto/cmac.cc fabric/wire/tenant.cc crypto/cpu_features.cc
  unikernel/net/addresses.cc unikernel/support/buffer.cc tests/fuzz/kernel_heap.cc)
list(TRANSFORM sources PREPEND ${root}/)
add_library(kernel_common STATIC ${sources})
file(GLOB unwind_sources RELATIVE ${root} ${root}/unikernel/unwind/*.cc)
set(link_sources discovery frames icmp inbound neighbours ports reassembly routes udp_port)
list(TRANSFORM link_sources REPLACE .+ unikernel/net/\\0.cc)

add_fuzzer(kernel_executable SOURCES unikernel/process/executable.cc LIBRARIES kernel_common)
add_fuzzer(kernel_firmware SOURCES unikernel/machine/acpi.cc unikernel/machine/multiboot.cc
  unikernel/machine/ram_file.cc)
add_fuzzer(kernel_frames SOURCES ${link_sources} LIBRARIES kernel_common)
add_fuzzer(kernel_options SOURCES launch/nic_model_text.cc launch/options.cc unikernel/options.cc LIBRARIES kernel_common)
add_fuzzer(kernel_payload SOURCES unikernel/image.cc)
add_fuzzer(kernel_unwind SOURCES ${unwind_sources})
