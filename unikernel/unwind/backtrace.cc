#include "unikernel/unwind/backtrace.h"

#include <algorithm>

#include "unikernel/unwind/elf_file.h"
#include "unikernel/unwind/frame_table.h"
#include "unikernel/unwind/rules.h"

namespace farseal::unwind {
namespace {

// With the numbers, these fit a Text.
constexpr size_t longest_symbol = 180;
constexpr size_t longest_path = 120;

void add_symbol(Text& line, const Symbol& symbol, u64 address) {
  std::string_view shown = symbol.name;
  shown.remove_suffix(shown.size() - std::min(shown.size(), longest_symbol));
  line.add(" ", shown, shown.size() < symbol.name.size() ? "...+" : "+", Hex{address - symbol.address});
}

void add_file(Text& line, std::string_view path, u64 address) {
  const size_t cut = path.size() - std::min(path.size(), longest_path);
  path.remove_prefix(cut);
  line.add(cut != 0 ? " (..." : " (", path, "+", Hex{address}, ")");
}

// Whether the bytes before this place could be a call: E8 and a distance, or FF /2 with any operand.
bool follows_call(const Code& code) {
  const auto before = [&](u64 distance) { return Cursor(code.file).from(code.offset - distance).read<u8>(); };
  for (u64 length = 2; length <= 7; ++length) {
    if (before(length) == 0xff && (before(length - 1) & 0x38) == 0x10) return true;
  }
  return before(5) == 0xe8;
}

class Walk {
 public:
  Walk(Program& program, const Registers& registers) : program_(program), registers_(registers) {}

  // Prints this frame, and moves to its caller's.
  Step visit(size_t number) {
    // A return address can be past the end of its function, after a call that never returns.
    const u64 back = was_interrupted_ ? 0 : 1;
    const u64 address = rip() - back;
    const auto code = program_.code_at(address);
    if (!code) {
      say("  #", number, " ", Hex{address});
      return step_without_rules();
    }
    const ElfFile file(code->file);
    const auto linked = file.address_of(code->offset);
    const auto record = linked ? find_record(file, *linked) : std::nullopt;
    // No call leads to a signal's return path: a handler returns to its first byte.
    const u64 forward = record && record->common.is_signal_frame ? back : 0;
    print_frame(number, address + forward, file, code->name, linked.value_or(code->offset) + forward);
    return record ? step_by(*record, *linked) : step_without_rules();
  }

  // This and print_frame() are not inlined, so that their lines are off the stack during a step.
  template <typename... Parts>
  [[gnu::noinline]] void say(const Parts&... parts) {
    program_.print(Text(parts...));
  }

 private:
  u64& rip() { return registers_.values[Registers::rip]; }
  u64& rsp() { return registers_.values[Registers::rsp]; }

  [[gnu::noinline]] void print_frame(size_t number, u64 address, const ElfFile& file, std::string_view path,
                                     u64 linked) {
    Text line("  #", number, " ", Hex{address});
    if (const auto symbol = file.function_covering(linked)) add_symbol(line, *symbol, linked);
    add_file(line, path, linked);
    program_.print(line);
  }

  Step step_by(const FunctionRecord& record, u64 linked) {
    const Step step = step_out(record, linked, registers_, program_);
    was_interrupted_ = record.common.is_signal_frame;
    // Some thread libraries end a stack with a null return address.
    return step == Step::to_caller && rip() == 0 && !was_interrupted_ ? Step::outermost : step;
  }

  // After a call through a bad pointer, the return address is still on top of the stack.
  Step step_without_rules() {
    if (!was_interrupted_) return Step::no_rules;
    const auto top = program_.read_word(rsp());
    const auto caller = top ? program_.code_at(*top) : std::nullopt;
    if (!caller || !follows_call(*caller)) return Step::no_rules;
    rip() = *top;
    rsp() += sizeof(u64);
    was_interrupted_ = false;
    return Step::to_caller;
  }

  Program& program_;
  Registers registers_;
  bool was_interrupted_ = true;  // by a fault or a signal, so that rip is no return address
};

}  // namespace

void print_backtrace(Program& program, Registers registers) {
  Walk walk(program, registers);
  for (size_t number = 0; number < most_frames; ++number) {
    switch (walk.visit(number)) {
      case Step::to_caller:
        continue;
      case Step::outermost:
        return;
      case Step::no_rules:
        return walk.say("  (no unwind information leads further)");
      case Step::unreadable_stack:
        return walk.say("  (the stack cannot be read further)");
    }
  }
  walk.say("  (more frames follow)");
}

}  // namespace farseal::unwind
