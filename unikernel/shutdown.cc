#include "unikernel/shutdown.h"

#include "farseal.h"
#include "unikernel/files/root.h"
#include "unikernel/machine/acpi_registers.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/serial.h"
#include "unikernel/machine/x86.h"
#include "unikernel/net/node_link.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

constinit CoreLock ending;

// The first core to end the machine has the last word. If it fails on the way, it gives up on the rest.
void begin_to_end() {
  if (ending.is_mine() || !ending.try_lock()) halt_forever();
}

// A core that has crashed in the network's code never lets go of it.
bool take_network() {
  for (int tries = 0; tries < 1'000'000 && !network_lock.is_mine(); ++tries) {
    if (network_lock.try_lock()) return true;
    __builtin_ia32_pause();
  }
  return false;
}

[[noreturn]] void end(int status) {
  if (has_launcher()) {
    constexpr u16 qemu_exit = 0x501;
    shared_block().status.guest_exit_status = status;
    shared_block().status.guest_exited = 1;
    write_port8(qemu_exit, 0);
    halt_forever();
  }
  report(Text("exit status ", status));
  const bool has_network = take_network();
  stop_other_cores();  // before their keys turn to zeros
  if (has_network) leave_node();
  wipe_own_secrets();
  drain_serial();
  power_off();
  halt_forever();
}

}  // namespace

void report(const Text& message) {
  write_serial(BoundedText<sizeof(Text) + 16>("farseal: ", message, "\n").view());
}

void exit_program(int status) {
  close_file_system();
  drain_network();
  begin_to_end();
  end(status & 0xff);
}

void stop(const Text& cause) {
  begin_to_end();
  report(cause);
  end(FARSEAL_EXIT_STOPPED);
}

}  // namespace farseal::kernel
