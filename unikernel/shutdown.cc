#include "unikernel/shutdown.h"

#include "farseal.h"
#include "unikernel/files/root.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/hosted/memory.h"
#include "unikernel/hosted/node_link.h"
#include "unikernel/machine/acpi_registers.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/serial.h"
#include "unikernel/machine/x86.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

// The cluster itself waits a second for a silent node.
constexpr u64 longest_leaving_ns = 2 * ns_per_second;

constinit CoreLock ending;
constinit std::atomic<bool> has_begun_to_end;
u64 leave_by_ns;  // 0 unless the nodes are being left

[[noreturn]] void wipe_and_power_off() {
  asm volatile("cli");
  leave_by_ns = 0;
  leave_fibers_for([] {
    wipe_own_secrets();
    wipe_hosted_secrets();
    drain_serial();
    power_off();
    halt_forever();
  });
}

// The first core to end the machine has the last word. If it fails on the way, it gives up on the rest.
void begin_to_end() {
  if (ending.is_mine() && leave_by_ns != 0) wipe_and_power_off();
  if (ending.is_mine() || !ending.try_lock()) halt_forever();
  has_begun_to_end = true;
}

// A core that has crashed never lets go of what it holds.
bool keep_trying(bool (*take)()) {
  for (int tries = 0; tries < 1'000'000; ++tries) {
    if (take()) return true;
    __builtin_ia32_pause();
  }
  return false;
}

// A core may have been stopped inside any lock, so the alarm's interrupt is let in to end a wait for one.
void leave_nodes() {
  leave_by_ns = monotonic_ns() + longest_leaving_ns;
  set_trap_frame(nullptr);
  set_alarm(leave_by_ns);
  start_leaving_nodes();
  do {
    asm volatile("sti");
  } while (!has_left_nodes());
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
  const bool can_leave = has_nodes() && !network_lock.is_mine() && keep_trying(seize_fibers) &&
                         keep_trying([] { return network_lock.try_lock(); });
  stop_other_cores();  // before their keys turn to zeros
  if (can_leave) leave_nodes();
  wipe_and_power_off();
}

}  // namespace

void report(const Text& message) {
  write_serial_line(BoundedText<sizeof(Text) + 16>("farseal: ", message, "\n").view(), [] {
    // The network may be in the middle of a pumping.
    if (!network_lock.is_mine() && !is_ending()) run_fibers();
  });
}

bool is_ending() { return has_begun_to_end; }

void exit_program(int status) {
  close_file_system();
  drain_network();
  begin_to_end();
  end(status & 0xff);
}

void stop(const Text& cause) { stop(cause.view()); }

void stop(std::string_view cause) {
  begin_to_end();
  write_serial_line(BoundedText<kib + 16>("farseal: ", BoundedText<kib>(cause), "\n").view(), [] {});
  end(FARSEAL_EXIT_STOPPED);
}

void take_trap_while_ending(bool is_crash) {
  if (!ending.is_mine() || leave_by_ns == 0) halt_forever();
  if (is_crash || monotonic_ns() >= leave_by_ns) wipe_and_power_off();
  set_alarm(leave_by_ns);
}

}  // namespace farseal::kernel
