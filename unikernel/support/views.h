// Small helpers for bytes and text. The standard library's own would throw.
#pragma once

#include <algorithm>
#include <string_view>

#include "base/bytes.h"

namespace farseal::kernel {

template <typename T>
std::span<u8> bytes_of(T& value) {
  return {reinterpret_cast<u8*>(&value), sizeof(value)};
}

inline std::span<const u8> bytes_in(std::string_view text) {
  return {reinterpret_cast<const u8*>(text.data()), text.size()};
}

// Firmware packs its tables with no regard for alignment.
template <typename T>
T load(const u8* bytes) {
  T value;
  __builtin_memcpy(&value, bytes, sizeof(value));
  return value;
}

// At most so many of its first characters.
inline std::string_view prefix_of(std::string_view text, size_t count) {
  text.remove_suffix(text.size() - std::min(count, text.size()));
  return text;
}

// Returns what comes before the separator, and leaves in `text` what comes after.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view first = prefix_of(text, text.find(separator));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

}  // namespace farseal::kernel
