// Gives each client a tag that its requests carry through the server, in bounded memory.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "fabric/packets/datagram_batch.h"

namespace farseal::udp {

struct Peer {
  Address address;
  // The local address that the peer sent to. On a host with several addresses, the peer would ignore a reply
  // from any other.
  union {
    in6_addr v6;
    in_addr v4;
  } local;

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }
};

class PeerTable {
 public:
  // A tag from tag_of() stays valid for at least the next capacity / 2 new tags, which is more requests than
  // the request queue holds.
  static constexpr u64 capacity = 1 << 15;

  // Returns the peer's tag, which is never 0.
  u64 tag_of(const Peer& peer) {
    u64& tag = recent_tags_[std::hash<std::string_view>()(peer.bytes()) % capacity];
    if (tag == 0 || next_tag_ - tag > capacity / 2 || peers_[tag % capacity].bytes() != peer.bytes()) {
      tag = next_tag_++;
      peers_[tag % capacity] = peer;
    }
    return tag;
  }

  // Null if the tag was never given, or its place has gone to another peer.
  const Peer* find(u64 tag) const {
    return tag != 0 && tag < next_tag_ && next_tag_ - tag <= capacity ? &peers_[tag % capacity] : nullptr;
  }

 private:
  std::vector<Peer> peers_ = std::vector<Peer>(capacity);
  std::vector<u64> recent_tags_ = std::vector<u64>(capacity);
  u64 next_tag_ = 1;
};

}  // namespace farseal::udp
