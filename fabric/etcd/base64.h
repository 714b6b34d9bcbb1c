// RFC 4648's base64, in which etcd's gateway carries keys and values.
#pragma once

#include <resolv.h>

#include <optional>
#include <string>

#include "base/bytes.h"

namespace farseal::pool {

inline std::string to_base64(std::string_view bytes) {
  std::string text(round_up(bytes.size(), 3) / 3 * 4 + 1, '\0');
  text.resize(b64_ntop(reinterpret_cast<const u8*>(bytes.data()), bytes.size(), text.data(), text.size()));
  return text;
}

inline std::optional<std::string> from_base64(const std::string& text) {
  std::string bytes(text.size(), '\0');
  const int size = b64_pton(text.c_str(), reinterpret_cast<u8*>(bytes.data()), bytes.size());
  return size >= 0 ? std::optional(bytes.substr(0, size)) : std::nullopt;
}

}  // namespace farseal::pool
