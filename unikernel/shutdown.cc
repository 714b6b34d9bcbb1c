#include "unikernel/shutdown.h"

#include "farseal.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/x86.h"

namespace farseal::kernel {
namespace {

constexpr u16 serial_data = 0x3f8;
constexpr u16 serial_status = 0x3fd;
constexpr u8 serial_can_send = 0x20;
constexpr u16 qemu_exit = 0x501;

void print(std::string_view text) {
  for (const char character : text) {
    while ((read_port<u8>(serial_status) & serial_can_send) == 0) continue;
    write_port8(serial_data, character);
  }
}

}  // namespace

void report(const Text& message) {
  print("farseal: ");
  print(message.view());
  print("\n");
}

void exit_guest(int status) {
  if (has_launcher()) {
    shared_block().status.guest_exit_status = status & 0xff;
    shared_block().status.guest_exited = 1;
  }
  write_port8(qemu_exit, 0);
  while (true) asm volatile("cli; hlt");
}

void stop(const Text& cause) {
  report(cause);
  exit_guest(FARSEAL_EXIT_STOPPED);
}

void kill_program(int signal, const Text& cause) {
  if (!cause.empty()) report(cause);
  exit_guest(128 + signal);
}

}  // namespace farseal::kernel
