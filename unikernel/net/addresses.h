// IPv4 addresses, in the CPU's byte order.
#pragma once

#include <optional>

#include "base/text.h"

namespace farseal::kernel {

inline constexpr u32 loopback_address = 0x7f00'0001;

// An address of 0 is any.
struct Endpoint {
  u32 address = 0;
  u16 port = 0;

  bool operator==(const Endpoint&) const = default;
};

// Each is 0 where there is none.
struct Addressing {
  u32 address = 0;
  u32 prefix = 0;
  u32 gateway = 0;
  u32 name_server = 0;
};

constexpr bool is_loopback(u32 address) { return address >> 24 == 127; }
// Whether a machine on a network can have it.
constexpr bool is_unicast(u32 address) {
  return address >> 24 != 0 && address >> 28 < 14 && !is_loopback(address);
}

std::optional<u32> parse_address(std::string_view text);
Text describe(u32 address);
Text describe(Endpoint endpoint);

}  // namespace farseal::kernel
