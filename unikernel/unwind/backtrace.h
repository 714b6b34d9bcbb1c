// Prints a crashed program's calls, from the call-frame information that x86-64 programs carry in .eh_frame.
// The files and the stack may hold anything. It allocates nothing, and needs under 4 KiB of stack.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "base/bytes.h"
#include "base/text.h"

namespace farseal::unwind {

// In DWARF's order: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip.
struct Registers {
  static constexpr size_t count = 17;
  static constexpr size_t rsp = 7;
  static constexpr size_t rip = 16;

  std::array<u64, count> values;
};

// The whole file that is mapped at some address, and that address's offset in it.
struct Code {
  std::span<const u8> file;
  u64 offset;
  std::string_view name;
};

class Program {
 public:
  // Both get any address at all. A Code must stay valid until print_backtrace() returns.
  virtual std::optional<Code> code_at(u64 address) = 0;
  virtual std::optional<u64> read_word(u64 address) = 0;
  // The line has no newline.
  virtual void print(const Text& line) = 0;

 protected:
  ~Program() = default;
};

inline constexpr size_t most_frames = 32;

// One line a frame, innermost first: `  #3 0x555500001234 main+0x24 (/usr/bin/app+0x1234)`. The last number
// is for addr2line, so a caller's address is the last byte of its call, not the return address. If the
// outermost frame is not reached, a last line says why.
void print_backtrace(Program& program, Registers registers);

}  // namespace farseal::unwind
