#include "unikernel/machine/serial.h"

#include "base/spin_lock.h"
#include "unikernel/machine/x86.h"

namespace farseal::kernel {
namespace {

enum Port : u16 { data = 0x3f8, interrupts, fifo, line, modem, status };
constexpr u8 has_received = 0x01;
constexpr u8 can_send = 0x20;
constexpr u8 has_sent = 0x40;
constexpr u8 absent = 0xff;

constinit SpinLock sending;
bool is_terminal;

// Bounded, in case the port is broken.
void await(u8 state) {
  for (int looks = 0; (read_port<u8>(status) & state) == 0 && looks < 50'000'000; ++looks) continue;
}

void send(char character) {
  await(can_send);
  write_port8(data, character);
}

}  // namespace

void set_up_serial_terminal() {
  constexpr u8 set_divisor = 0x80;
  constexpr u8 eight_bits_no_parity = 3;
  write_port8(interrupts, 0);
  write_port8(line, set_divisor);
  write_port8(data, 1);
  write_port8(interrupts, 0);
  write_port8(line, eight_bits_no_parity);
  write_port8(fifo, 0xc1);
  write_port8(modem, 3);
  is_terminal = true;
}

void write_serial(std::string_view text) {
  const Locked locked(sending);
  for (const char character : text) {
    if (character == '\n' && is_terminal) send('\r');
    send(character);
  }
}

void drain_serial() { await(has_sent); }

std::optional<char> read_serial() {
  const u8 state = read_port<u8>(status);
  if (state == absent || (state & has_received) == 0) return std::nullopt;
  return static_cast<char>(read_port<u8>(data));
}

}  // namespace farseal::kernel
