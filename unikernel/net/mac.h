// Ethernet addresses, written as 52:54:00:12:34:56.
#pragma once

#include <array>
#include <optional>

#include "base/text.h"

namespace farseal::kernel {

using Mac = std::array<u8, 6>;

inline constexpr std::string_view mac_digits = "0123456789abcdef";

inline std::optional<Mac> parse_mac(std::string_view text) {
  Mac mac{};
  if (text.size() != 3 * mac.size() - 1) return std::nullopt;
  for (size_t index = 0; index < mac.size(); ++index) {
    const size_t high = mac_digits.find(text[3 * index]);
    const size_t low = mac_digits.find(text[3 * index + 1]);
    if (high > 15 || low > 15 || (index > 0 && text[3 * index - 1] != ':')) return std::nullopt;
    mac[index] = high << 4 | low;
  }
  return mac;
}

inline Text describe_mac(const Mac& mac) {
  Text text;
  for (const u8 byte : mac) {
    const std::array pair{mac_digits[byte >> 4], mac_digits[byte & 15]};
    text.add(text.empty() ? "" : ":", std::string_view(pair.data(), pair.size()));
  }
  return text;
}

}  // namespace farseal::kernel
