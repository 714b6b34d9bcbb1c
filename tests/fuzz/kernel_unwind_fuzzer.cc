// Whatever a program's file and stack hold, a backtrace ends, and prints no control characters. The input is
// where the program crashed, and then its file, which is mapped at 0 and serves as its stack too.
#include "tests/fuzz/input.h"
#include "unikernel/unwind/backtrace.h"
#include "unikernel/unwind/cursor.h"

namespace farseal::unwind {
namespace {

using fuzz::require;

class Crashed final : public Program {
 public:
  explicit Crashed(std::span<const u8> file) : file_(file) {}

  std::optional<Code> code_at(u64 address) override {
    return address < file_.size() ? std::optional(Code{file_, address, "/program"}) : std::nullopt;
  }
  std::optional<u64> read_word(u64 address) override {
    Cursor cursor = Cursor(file_).from(address);
    const u64 word = cursor.read<u16>();  // so that most lead somewhere
    return cursor.failed() ? std::nullopt : std::optional(word);
  }
  void print(const Text& line) override {
    require(++lines <= most_frames + 1);
    require(std::ranges::all_of(line.view(), [](u8 character) { return character >= ' '; }));
  }

  size_t lines = 0;

 private:
  std::span<const u8> file_;
};

void examine(fuzz::Input input) {
  Registers registers{};
  registers.values[Registers::rip] = input.next<u16>();
  registers.values[Registers::rsp] = input.next<u16>();
  Crashed program(input.take_all());
  print_backtrace(program, registers);
  require(program.lines > 0);
}

}  // namespace
}  // namespace farseal::unwind

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::unwind::examine({data, size});
  return 0;
}
