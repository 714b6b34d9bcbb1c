#include "unikernel/unwind/expression.h"

namespace farseal::unwind {
namespace {

// DWARF 5, section 7.7.1.
enum Operation : u8 {
  op_deref = 0x06,
  op_const1u = 0x08,
  op_const1s = 0x09,
  op_const2u = 0x0a,
  op_const2s = 0x0b,
  op_const4u = 0x0c,
  op_const4s = 0x0d,
  op_const8u = 0x0e,
  op_const8s = 0x0f,
  op_constu = 0x10,
  op_consts = 0x11,
  op_dup = 0x12,
  op_drop = 0x13,
  op_and = 0x1a,
  op_minus = 0x1c,
  op_mul = 0x1e,
  op_or = 0x21,
  op_plus = 0x22,
  op_plus_uconst = 0x23,
  op_shl = 0x24,
  op_shr = 0x25,
  op_ge = 0x2a,
  op_lit0 = 0x30,
  op_lit31 = 0x4f,
  op_breg0 = 0x70,
};

// Misuse fails the expression's cursor.
class Stack {
 public:
  explicit Stack(Cursor& expression) : expression_(expression) {}

  void push(std::optional<u64> value) {
    if (!value || size_ == values_.size()) return expression_.fail();
    values_[size_++] = *value;
  }

  u64 pop() {
    if (size_ != 0) return values_[--size_];
    expression_.fail();
    return 0;
  }

 private:
  Cursor& expression_;
  std::array<u64, 8> values_{};
  size_t size_ = 0;
};

std::optional<u64> constant(u8 operation, Cursor& expression) {
  if (operation >= op_lit0 && operation <= op_lit31) return operation - op_lit0;
  switch (operation) {
    case op_const1u:
      return expression.number<u8>();
    case op_const1s:
      return expression.number<std::int8_t>();
    case op_const2u:
      return expression.number<u16>();
    case op_const2s:
      return expression.number<std::int16_t>();
    case op_const4u:
      return expression.number<u32>();
    case op_const4s:
      return expression.number<std::int32_t>();
    case op_const8u:
    case op_const8s:
      return expression.number<u64>();
    case op_constu:
      return expression.unsigned_leb();
    case op_consts:
      return expression.signed_leb();
    default:
      return std::nullopt;
  }
}

std::optional<u64> combine(u8 operation, u64 left, u64 right) {
  switch (operation) {
    case op_and:
      return left & right;
    case op_minus:
      return left - right;
    case op_mul:
      return left * right;
    case op_or:
      return left | right;
    case op_plus:
      return left + right;
    case op_shl:
      return right < 64 ? left << right : 0;
    case op_shr:
      return right < 64 ? left >> right : 0;
    case op_ge:
      return static_cast<i64>(left) >= static_cast<i64>(right) ? 1 : 0;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<u64> evaluate(Cursor expression, std::optional<u64> initial, const Registers& registers,
                            Program& program) {
  Stack stack(expression);
  if (initial) stack.push(initial);
  while (!expression.at_end()) {
    const u8 operation = expression.read<u8>();
    if (const auto value = constant(operation, expression)) {
      stack.push(value);
    } else if (operation >= op_breg0 && operation < op_breg0 + Registers::count) {
      stack.push(registers.values[operation - op_breg0] + expression.signed_leb());
    } else if (const u64 top = stack.pop(); operation == op_deref) {
      stack.push(program.read_word(top));
    } else if (operation == op_plus_uconst) {
      stack.push(top + expression.unsigned_leb());
    } else if (operation == op_dup) {
      stack.push(top);
      stack.push(top);
    } else if (operation != op_drop) {
      stack.push(combine(operation, stack.pop(), top));
    }
  }
  const u64 result = stack.pop();
  return expression.failed() ? std::nullopt : std::optional(result);
}

}  // namespace farseal::unwind
