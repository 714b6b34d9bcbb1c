#include "unikernel/net/addresses.h"

#include <array>

#include "base/quantities.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {

IpAddress IpAddress::read(std::span<const u8> bytes) {
  if (bytes.size() == 4) return v4(__builtin_bswap32(load<u32>(bytes.data())));
  return {__builtin_bswap64(load<u64>(bytes.data())), __builtin_bswap64(load<u64>(&bytes[8]))};
}

void IpAddress::write(std::span<u8> bytes) const {
  std::array swapped{__builtin_bswap64(high), __builtin_bswap64(low)};
  copy_bytes(bytes_of(swapped).last(bytes.size()), bytes.data());
}

u64 hash_of(u16 own_port, const IpEndpoint& remote, u64 key) {
  u64 hash = key;
  for (const u64 word : {remote.address.high, remote.address.low, u64{remote.port} << 16 | own_port}) {
    const __uint128_t product = __uint128_t{hash ^ word} * 0x9e37'79b9'7f4a'7c15;
    hash = static_cast<u64>(product >> 64) ^ static_cast<u64>(product);
  }
  return hash;
}

std::optional<u32> parse_address(std::string_view text) {
  if (std::ranges::count(text, '.') != 3) return std::nullopt;
  u32 address = 0;
  for (int part = 0; part < 4; ++part) {
    const u64 value = parse_whole_number(take_until(text, '.')).value_or(256);
    if (value > 255) return std::nullopt;
    address = address << 8 | value;
  }
  return address;
}

Text describe(u32 address) {
  return Text(address >> 24, ".", address >> 16 & 255, ".", address >> 8 & 255, ".", address & 255);
}

Text describe(Endpoint endpoint) { return Text(describe(endpoint.address), ":", endpoint.port); }

Text describe_ip(const IpEndpoint& endpoint) {
  if (endpoint.address.is_v4()) return describe(Endpoint{endpoint.address.as_v4(), endpoint.port});
  const auto group = [&](int index) {
    return (index < 4 ? endpoint.address.high : endpoint.address.low) >> (48 - index % 4 * 16) & 0xffff;
  };
  // The longest run of two or more zeros is left out.
  int gap = 8;
  int gap_length = 1;
  for (int index = 0, run = 0; index < 8; ++index) {
    run = group(index) == 0 ? run + 1 : 0;
    if (run > gap_length) gap = index + 1 - (gap_length = run);
  }
  Text text("[");
  for (int index = 0; index < 8; index += index == gap ? gap_length : 1) {
    const Text number(Hex{group(index)});
    std::string_view digits = number.view();
    digits.remove_prefix(2);
    if (index == gap) text.add("::");
    if (index != gap) text.add(index == 0 || index == gap + gap_length ? "" : ":", digits);
  }
  return Text(text, "]:", endpoint.port);
}

}  // namespace farseal::kernel
