#include "unikernel/unwind/rules.h"

#include "unikernel/unwind/expression.h"

namespace farseal::unwind {
namespace {

// DWARF 5, section 7.24. The last three have an operand in their low six bits.
enum Instruction : u8 {
  cfa_nop = 0x00,
  cfa_set_loc = 0x01,
  cfa_advance_loc1 = 0x02,
  cfa_advance_loc2 = 0x03,
  cfa_advance_loc4 = 0x04,
  cfa_offset_extended = 0x05,
  cfa_restore_extended = 0x06,
  cfa_undefined = 0x07,
  cfa_same_value = 0x08,
  cfa_register = 0x09,
  cfa_remember_state = 0x0a,
  cfa_restore_state = 0x0b,
  cfa_def_cfa = 0x0c,
  cfa_def_cfa_register = 0x0d,
  cfa_def_cfa_offset = 0x0e,
  cfa_def_cfa_expression = 0x0f,
  cfa_expression = 0x10,
  cfa_offset_extended_sf = 0x11,
  cfa_def_cfa_sf = 0x12,
  cfa_def_cfa_offset_sf = 0x13,
  cfa_val_offset = 0x14,
  cfa_val_offset_sf = 0x15,
  cfa_val_expression = 0x16,
  cfa_gnu_args_size = 0x2e,
  cfa_advance_loc = 0x40,
  cfa_offset = 0x80,
  cfa_restore = 0xc0,
};

// Where the caller's value of a register is. Offsets are from the CFA: the stack pointer before the call.
enum class Where : u8 { unchanged, lost, at_offset, is_offset, in_register, at_expression, is_expression };

// The rules at one address. An expression's operand is where its length is linked.
struct Row {
  std::array<u64, Registers::count> operands{};
  std::array<Where, Registers::count> places{};
  u64 cfa_base = Registers::count;
  u64 cfa_distance = 0;
  std::optional<u64> cfa_formula;
};

class Interpreter {
 public:
  Interpreter(const FunctionRecord& record, u64 address)
      : common_(record.common), location_(record.start), target_(address) {
    if (!run(common_.instructions)) return;
    initial_ = row_;
    succeeded_ = run(record.instructions);
  }

  const Row* row() const { return succeeded_ ? &row_ : nullptr; }

 private:
  bool run(const Cursor& instructions) {
    code_ = instructions;
    while (!code_.at_end() && location_ <= target_) {
      const u8 byte = code_.read<u8>();
      const u8 instruction = byte < cfa_advance_loc ? byte : byte & 0xc0;
      const u8 operand = byte & 0x3f;
      if (!advance(instruction, operand) && !define_cfa(instruction) && !keep_state(instruction)) {
        define_register(instruction, instruction < cfa_advance_loc ? code_.unsigned_leb() : operand);
      }
    }
    return !code_.failed();
  }

  // Each of the next three is false if the instruction is not of its kind.
  bool advance(u8 instruction, u8 operand) {
    if (instruction == cfa_advance_loc) {
      location_ += operand * common_.code_factor;
    } else if (instruction == cfa_advance_loc1) {
      location_ += code_.read<u8>() * common_.code_factor;
    } else if (instruction == cfa_advance_loc2) {
      location_ += code_.read<u16>() * common_.code_factor;
    } else if (instruction == cfa_advance_loc4) {
      location_ += code_.read<u32>() * common_.code_factor;
    } else if (instruction == cfa_set_loc) {
      location_ = code_.pointer(common_.pointer_encoding);
    } else if (instruction == cfa_gnu_args_size) {
      code_.unsigned_leb();
    } else {
      return instruction == cfa_nop;
    }
    return true;
  }

  bool define_cfa(u8 instruction) {
    if (instruction == cfa_def_cfa || instruction == cfa_def_cfa_sf || instruction == cfa_def_cfa_register) {
      row_.cfa_base = code_.unsigned_leb();
      row_.cfa_formula.reset();
    }
    if (instruction == cfa_def_cfa || instruction == cfa_def_cfa_offset) {
      row_.cfa_distance = code_.unsigned_leb();
    } else if (instruction == cfa_def_cfa_sf || instruction == cfa_def_cfa_offset_sf) {
      row_.cfa_distance = signed_offset();
    } else if (instruction == cfa_def_cfa_expression) {
      row_.cfa_formula = skip_expression();
    } else {
      return instruction == cfa_def_cfa_register;
    }
    return true;
  }

  bool keep_state(u8 instruction) {
    if (instruction == cfa_remember_state && depth_ < remembered_.size()) {
      remembered_[depth_++] = row_;
    } else if (instruction == cfa_restore_state && depth_ > 0) {
      row_ = remembered_[--depth_];
    } else {
      return false;
    }
    return true;
  }

  void define_register(u8 instruction, u64 number) {
    switch (instruction) {
      case cfa_offset:
      case cfa_offset_extended:
        return set(number, Where::at_offset, unsigned_offset());
      case cfa_offset_extended_sf:
        return set(number, Where::at_offset, signed_offset());
      case cfa_val_offset:
        return set(number, Where::is_offset, unsigned_offset());
      case cfa_val_offset_sf:
        return set(number, Where::is_offset, signed_offset());
      case cfa_restore:
      case cfa_restore_extended:
        if (number < Registers::count) set(number, initial_.places[number], initial_.operands[number]);
        return;
      case cfa_undefined:
        return set(number, Where::lost, 0);
      case cfa_same_value:
        return set(number, Where::unchanged, 0);
      case cfa_register:
        return set(number, Where::in_register, code_.unsigned_leb());
      case cfa_expression:
        return set(number, Where::at_expression, skip_expression());
      case cfa_val_expression:
        return set(number, Where::is_expression, skip_expression());
      default:
        return code_.fail();
    }
  }

  void set(u64 number, Where place, u64 operand) {
    if (number >= Registers::count) return;  // vector registers lead to no caller
    row_.places[number] = place;
    row_.operands[number] = operand;
  }

  u64 unsigned_offset() { return code_.unsigned_leb() * common_.data_factor; }
  u64 signed_offset() { return code_.signed_leb() * common_.data_factor; }

  u64 skip_expression() {
    const u64 address = code_.address();
    code_.take(code_.unsigned_leb());
    return address;
  }

  const CommonRecord& common_;
  Cursor code_;
  u64 location_;
  u64 target_;
  Row row_;
  Row initial_;
  std::array<Row, 4> remembered_;  // compilers nest one deep
  size_t depth_ = 0;
  bool succeeded_ = false;
};

// Applies a row to a frame.
struct Recovery {
  const FunctionRecord& record;
  const Row& row;
  const Registers& registers;
  Program& program;

  std::optional<u64> cfa() const {
    if (row.cfa_formula) return compute(*row.cfa_formula, std::nullopt);
    const auto base = value_of(row.cfa_base);
    return base ? std::optional(*base + row.cfa_distance) : std::nullopt;
  }

  std::optional<u64> callers(size_t number, u64 frame) const {
    const u64 operand = row.operands[number];
    switch (row.places[number]) {
      case Where::unchanged:
        return number == Registers::rsp ? frame : registers.values[number];
      case Where::at_offset:
        return program.read_word(frame + operand);
      case Where::is_offset:
        return frame + operand;
      case Where::in_register:
        return value_of(operand);
      case Where::at_expression:
        if (const auto address = compute(operand, frame)) return program.read_word(*address);
        break;
      case Where::is_expression:
        return compute(operand, frame);
      case Where::lost:
        break;
    }
    return std::nullopt;
  }

  std::optional<u64> value_of(u64 number) const {
    return number < Registers::count ? std::optional(registers.values[number]) : std::nullopt;
  }

  std::optional<u64> compute(u64 address, std::optional<u64> initial) const {
    const bool is_common = address < record.instructions.address();  // a CIE precedes its FDEs
    Cursor code = is_common ? record.common.instructions : record.instructions;
    code.take(address - code.address());
    return evaluate(code.take(code.unsigned_leb()), initial, registers, program);
  }
};

}  // namespace

Step step_out(const FunctionRecord& record, u64 address, Registers& registers, Program& program) {
  const Interpreter interpreter(record, address);
  const Row* row = interpreter.row();
  if (row == nullptr || row->places[Registers::rip] == Where::unchanged) return Step::no_rules;
  if (row->places[Registers::rip] == Where::lost) return Step::outermost;

  const Recovery recovery{record, *row, registers, program};
  const auto cfa = recovery.cfa();
  if (!cfa) return Step::unreadable_stack;
  Registers caller{};
  for (size_t number = 0; number < Registers::count; ++number) {
    const auto value = recovery.callers(number, *cfa);
    if (!value && (number == Registers::rip || number == Registers::rsp)) return Step::unreadable_stack;
    caller.values[number] = value.value_or(0);  // the rest of the walk may well not need it
  }
  registers = caller;
  return Step::to_caller;
}

}  // namespace farseal::unwind
