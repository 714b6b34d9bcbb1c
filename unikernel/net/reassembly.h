// Joins the fragments of IP packets, a few packets at a time.
#pragma once

#include <bitset>

#include "unikernel/net/frames.h"
#include "unikernel/support/heap.h"

namespace farseal::kernel {

class Reassembly {
 public:
  // Takes a fragment. Returns the packet if that completes it, lent until the next call.
  std::optional<Packet> add(const Packet& piece, u64 now_ns);

 private:
  static constexpr size_t header_room = 40;
  static constexpr size_t largest_payload = 65535;
  static constexpr size_t unit_bytes = 8;

  struct Partial {
    IpHeader header;
    u32 identity = 0;
    u64 expires_ns = 0;
    size_t held_bytes = 0;
    std::optional<size_t> total_bytes;
    std::bitset<(largest_payload + 1) / unit_bytes> held_units;
    Buffer bytes;  // header_room, then the payload as far as it is known
  };

  Partial& partial_for(const Packet& piece, u64 now_ns);
  static bool insert(Partial& partial, const Fragment& fragment, std::span<const u8> bytes);

  std::array<Partial, 8> partials_;
};

}  // namespace farseal::kernel
