#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace farseal {

// `names` has the enumerators' names, in order.
template <typename Enum, size_t Count>
constexpr std::optional<Enum> parse_name(const std::array<const char*, Count>& names, std::string_view name) {
  for (size_t index = 0; index < Count; ++index) {
    if (name == names[index]) return static_cast<Enum>(index);
  }
  return std::nullopt;
}

}  // namespace farseal
