#include "unikernel/machine/serial.h"

#include "base/spin_lock.h"
#include "unikernel/machine/x86.h"

namespace farseal::kernel {
namespace {

enum Register : u8 { data, interrupts, fifo, line, modem, status };
constexpr u8 has_received = 0x01;
constexpr u8 can_send = 0x20;
constexpr u8 has_sent = 0x40;
constexpr u8 absent = 0xff;

constinit SpinLock sending;
SerialPort chosen = SerialPort::com1;
bool is_terminal;
constinit std::atomic<bool> is_within_line;

u8 read(Register name) { return read_port<u8>(static_cast<u16>(chosen) + name); }
void write(Register name, u8 value) { write_port8(static_cast<u16>(chosen) + name, value); }

// Bounded, in case the port is broken.
void await(u8 state) {
  for (int looks = 0; (read(status) & state) == 0 && looks < 50'000'000; ++looks) continue;
}

void send(char character) {
  await(can_send);
  write(data, character);
}

void send(std::string_view text) {
  for (const char character : text) {
    if (character == '\n' && is_terminal) send('\r');
    send(character);
    is_within_line = character != '\n';
  }
}

}  // namespace

void use_serial_port(SerialPort port) { chosen = port; }

void set_up_serial_terminal() {
  constexpr u8 set_divisor = 0x80;
  constexpr u8 eight_bits_no_parity = 3;
  write(interrupts, 0);
  write(line, set_divisor);
  write(data, 1);
  write(interrupts, 0);
  write(line, eight_bits_no_parity);
  write(fifo, 0xc1);
  write(modem, 3);
  is_terminal = true;
}

void write_serial(std::string_view text) {
  const Locked locked(sending);
  send(text);
}

void write_serial_line(std::string_view line) {
  const Locked locked(sending);
  if (is_within_line) send("\n");
  send(line);
}

void note_output_beside_serial(char last) { is_within_line = last != '\n'; }

void drain_serial() { await(has_sent); }

std::optional<char> read_serial() {
  const u8 state = read(status);
  if (state == absent || (state & has_received) == 0) return std::nullopt;
  return static_cast<char>(read(data));
}

}  // namespace farseal::kernel
