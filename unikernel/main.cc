#include "unikernel/image.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/process/loader.h"
#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"

extern "C" const char image_payload[];

namespace farseal::kernel {
namespace {

const Payload& image() {
  return *reinterpret_cast<const Payload*>(direct(reinterpret_cast<u64>(image_payload) - kernel_base));
}

// Loading writes the program's stack, which is far, so it needs a thread that can wait for pages.
void start_program(adios::Unithread& /*first_thread*/) {
  load_program(image(), current_thread().frame());
  return_from_trap(current_thread().frame());
}

}  // namespace

extern "C" [[noreturn]] void kernel_main(u64 multiboot_information) {
  start_cpu();
  forget_boot_mapping();

  const Payload& payload = image();
  if (payload.magic != image_magic || payload.format != image_format) {
    stop(Text("this kernel has no program with it; make an image with `farseal image`"));
  }
  start_physical_memory(multiboot_information, physical(payload.program().data()) + payload.program_bytes);

  find_launcher();
  start_clock(shared_block().guest.tsc_hz, shared_block().guest.wall_clock_ns);
  start_paging();
  start_address_space();
  run_threads(start_program);
}

}  // namespace farseal::kernel
