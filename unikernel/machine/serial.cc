#include "unikernel/machine/serial.h"

#include <algorithm>
#include <array>

#include "base/spin_lock.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/machine/x86.h"

namespace farseal::kernel {
namespace {

enum Register : u8 { data, interrupts, fifo, line, modem, status };
constexpr u8 has_received = 0x01;
constexpr u8 can_send = 0x20;
constexpr u8 has_sent = 0x40;
constexpr u8 absent = 0xff;

// In case the port is broken.
constexpr u32 most_looks = 50'000'000;
// Such a piece is never cut in two by another writer's.
constexpr size_t largest_piece = 2 * kib;

SerialPort chosen = SerialPort::com1;
bool is_terminal;
bool is_within_line;

// Bytes wait here, and any writer sends any other's. So nobody holds the lock while the port is busy.
constinit SpinLock lock;
std::array<char, 4 * largest_piece> queue;
u64 queued;
u64 sent;
u32 vain_looks;

u8 read(Register name) { return read_port<u8>(static_cast<u16>(chosen) + name); }
void write(Register name, u8 value) { write_port8(static_cast<u16>(chosen) + name, value); }

void send_what_the_port_takes() {
  for (; sent != queued && ((read(status) & can_send) != 0 || ++vain_looks > most_looks); vain_looks = 0)
    write(data, queue[sent++ % queue.size()]);
}

void enqueue(std::string_view text) {
  for (const char character : text) {
    if (character == '\n' && is_terminal) queue[queued++ % queue.size()] = '\r';
    queue[queued++ % queue.size()] = character;
    is_within_line = character != '\n';
  }
}

void send_piece(std::string_view piece, bool starts_line, void (*meanwhile)()) {
  for (std::optional<u64> end;; meanwhile()) {
    const Locked locked(lock);
    // Every character may need a carriage return, and the whole a line feed.
    if (!end && queued - sent + 2 * (piece.size() + 1) <= queue.size()) {
      if (starts_line && is_within_line) enqueue("\n");
      enqueue(piece);
      end = queued;
    }
    send_what_the_port_takes();
    if (end && sent >= *end) return;
  }
}

void send(std::string_view text, bool starts_line, void (*meanwhile)()) {
  for (size_t start = 0; start < text.size(); start += largest_piece)
    send_piece({&text[start], std::min(largest_piece, text.size() - start)}, starts_line && start == 0,
               meanwhile);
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
  send(text, false, run_fibers);
  run_fibers();  // a port that is never busy may still be slow
}

void write_serial_line(std::string_view line, void (*meanwhile)()) { send(line, true, meanwhile); }

void drain_serial() {
  for (u32 looks = 0; (read(status) & has_sent) == 0 && looks < most_looks; ++looks) continue;
}

std::optional<char> read_serial() {
  const u8 state = read(status);
  if (state == absent || (state & has_received) == 0) return std::nullopt;
  return static_cast<char>(read(data));
}

}  // namespace farseal::kernel
