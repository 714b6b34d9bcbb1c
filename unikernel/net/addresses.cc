#include "unikernel/net/addresses.h"

#include "base/quantities.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {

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

}  // namespace farseal::kernel
