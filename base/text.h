// Builds a message without allocating, so that a signal handler or the kernel can name a cause.
#pragma once

#include <array>
#include <concepts>
#include <string_view>

#include "base/bytes.h"

namespace farseal {

struct Hex {
  u64 value;
};

// Text that does not fit is cut off.
template <size_t Capacity>
class BoundedText {
 public:
  constexpr BoundedText() = default;
  template <typename... Parts>
  explicit BoundedText(const Parts&... parts) {
    add(parts...);
  }

  template <typename... Parts>
  void add(const Parts&... parts) {
    (append(parts), ...);
  }

  std::string_view view() const { return {characters_.data(), size_}; }
  const char* c_str() const { return characters_.data(); }
  bool empty() const { return size_ == 0; }

 private:
  void append(std::string_view part) {
    for (char character : part) {
      if (size_ + 1 < Capacity) characters_[size_++] = character;
    }
  }
  template <size_t Other>
  void append(const BoundedText<Other>& part) {
    append(part.view());
  }
  void append(std::unsigned_integral auto number) { append_digits(number, 10); }
  void append(std::signed_integral auto number) {
    if (number < 0) append("-");
    append_digits(number < 0 ? 0 - static_cast<u64>(number) : static_cast<u64>(number), 10);
  }
  void append(Hex number) {
    append("0x");
    append_digits(number.value, 16);
  }
  void append_digits(u64 number, unsigned base) {
    std::array<char, 20> digits{};
    size_t first = digits.size();
    do {
      digits[--first] = "0123456789abcdef"[number % base];
      number /= base;
    } while (number != 0);
    append(std::string_view(&digits[first], digits.size() - first));
  }

  std::array<char, Capacity> characters_{};
  size_t size_ = 0;
};

using Text = BoundedText<400>;

}  // namespace farseal
