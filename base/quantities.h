// Numbers, sizes and times as people type them, in lower case.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "base/bytes.h"

namespace farseal {

// Digits, perhaps with a point, and then one of `units`. The result is rounded down, and below 2^63.
inline std::optional<u64> parse_quantity(std::string_view text,
                                         std::initializer_list<std::pair<std::string_view, u64>> units) {
  double digits = 0;
  double divisor = 1;
  size_t count = 0;
  for (bool after_point = false; !text.empty(); text.remove_prefix(1)) {
    if (text[0] == '.' && !std::exchange(after_point, true)) continue;
    if (text[0] < '0' || text[0] > '9') break;
    digits = 10 * digits + (text[0] - '0');
    divisor *= after_point ? 10 : 1;
    ++count;
  }
  for (const auto& [name, worth] : units) {
    const double value = digits * static_cast<double>(worth) / divisor;
    if (count > 0 && text == name && value < 0x1p63) return static_cast<u64>(value);
  }
  return std::nullopt;
}

inline std::optional<u64> parse_whole_number(std::string_view text) {
  for (const char character : text) {
    if (character == '.') return std::nullopt;
  }
  return parse_quantity(text, {{"", 1}});
}

// Binary: 4096, 64m, 64mb, 1.5gib.
inline std::optional<u64> parse_size(std::string_view text) {
  const bool binary_suffix = text.ends_with("ib");
  if (text.ends_with('b')) text.remove_suffix(binary_suffix ? 2 : 1);
  if (binary_suffix && (text.empty() || text.back() < 'a')) return std::nullopt;
  return parse_quantity(text, {{"", 1}, {"k", kib}, {"m", mib}, {"g", gib}, {"t", kib * gib}});
}

// In nanoseconds. Only zero needs no unit.
inline std::optional<u64> parse_time(std::string_view text) {
  if (text == "0") return 0;
  constexpr u64 second = 1'000'000'000;
  return parse_quantity(text, {{"ns", 1},
                               {"us", 1000},
                               {"\u00b5s", 1000},  // the micro sign
                               {"\u03bcs", 1000},  // Greek mu
                               {"ms", 1'000'000},
                               {"s", second},
                               {"m", 60 * second},
                               {"min", 60 * second},
                               {"h", 3600 * second}});
}

}  // namespace farseal
