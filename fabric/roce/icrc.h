// The invariant CRC that ends every RoCE packet: Ethernet's CRC-32, over all that no router changes.
#pragma once

#include "base/bytes.h"

namespace farseal::roce {

// `packet` runs from an IPv4 header with no options to just before the ICRC, and has at least the 40 bytes of
// the IP, UDP and base transport headers. The result goes on the wire low byte first.
u32 icrc(std::span<const u8> packet);

// Three ways to take a CRC-32's remainder further, which give the same result.
u32 crc_by_tables(u32 remainder, std::span<const u8> bytes);
u32 crc_by_shifts(u32 remainder, std::span<const u8> bytes);
u32 crc_by_multiplying(u32 remainder, std::span<const u8> bytes);  // needs PCLMULQDQ

}  // namespace farseal::roce
