// RFC 4648's base 64, in which etcd's gateway carries keys and values.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"

namespace farseal::pool {

inline constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

inline std::string to_base64(std::string_view bytes) {
  std::string text;
  u32 bits = 0;
  unsigned held = 0;
  for (const char byte : bytes) {
    bits = bits << 8 | static_cast<u8>(byte);
    for (held += 8; held >= 6; held -= 6) text += base64_digits[bits >> (held - 6) & 63];
  }
  if (held > 0) text += base64_digits[bits << (6 - held) & 63];
  text.resize(round_up(text.size(), 4), '=');
  return text;
}

inline std::optional<std::string> from_base64(std::string_view text) {
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  u32 bits = 0;
  unsigned held = 0;
  for (const char digit : text) {
    const size_t value = base64_digits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | static_cast<u32>(value);
    held += 6;
    if (held < 8) continue;
    held -= 8;
    bytes += static_cast<char>(bits >> held);
  }
  return bytes;
}

}  // namespace farseal::pool
