// Internet addresses, in the CPU's byte order. The kernel's own protocols use IPv4's, as a u32; the program's
// sockets use either version's, as an IpAddress.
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

// An IPv6 address, or an IPv4 one as ::ffff:A.B.C.D.
struct IpAddress {
  static constexpr IpAddress v4(u32 address) { return {0, u64{0xffff} << 32 | address}; }
  // From 4 or 16 bytes in the network's order.
  static IpAddress read(std::span<const u8> bytes);

  bool operator==(const IpAddress&) const = default;
  constexpr bool is_v4() const { return high == 0 && low >> 32 == 0xffff; }
  constexpr u32 as_v4() const { return static_cast<u32>(low); }
  constexpr bool is_any() const { return is_v4() ? as_v4() == 0 : high == 0 && low == 0; }
  constexpr bool is_loopback() const {
    return is_v4() ? kernel::is_loopback(as_v4()) : high == 0 && low == 1;
  }
  constexpr bool is_multicast() const { return is_v4() ? as_v4() >> 28 == 14 : high >> 56 == 0xff; }
  constexpr bool is_unicast() const {
    return is_v4() ? kernel::is_unicast(as_v4()) : high != 0 && !is_multicast();
  }
  constexpr bool is_link_local() const { return high >> 54 == 0xfe80 >> 6; }
  // Whether it means nothing without an interface.
  constexpr bool needs_scope() const {
    return is_link_local() || (high >> 56 == 0xff && (high >> 48 & 15) <= 2);
  }

  size_t size() const { return is_v4() ? 4 : 16; }
  // Writes its last 4 or 16 bytes, in the network's order.
  void write(std::span<u8> bytes) const;

  u64 high = 0;
  u64 low = 0;
};

inline constexpr IpAddress v6_loopback_address{0, 1};
inline constexpr IpAddress broadcast_address = IpAddress::v4(~u32{0});

struct IpEndpoint {
  static constexpr IpEndpoint v4(Endpoint endpoint) {
    return {IpAddress::v4(endpoint.address), endpoint.port};
  }
  bool operator==(const IpEndpoint&) const = default;

  IpAddress address;
  u16 port = 0;
};

// Of a conversation between `remote` and a port of ours. A peer that does not know the key cannot aim at a
// value.
u64 hash_of(u16 own_port, const IpEndpoint& remote, u64 key);

std::optional<u32> parse_address(std::string_view text);
Text describe(u32 address);
Text describe(Endpoint endpoint);
// Not an overload of describe(), whose callers may pass braces.
Text describe_ip(const IpEndpoint& endpoint);

}  // namespace farseal::kernel
