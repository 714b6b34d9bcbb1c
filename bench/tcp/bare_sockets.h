// The floor of `bench tcp`: the same bytes over a socket, with no check, cipher or bookkeeping.
#pragma once

#include <random>
#include <vector>

#include "base/posix/socket.h"

namespace farseal::bench {

inline constexpr u64 tcp_slots = 16 * kib;

struct BareStyle {
  bool spinning;
  size_t replies_per_send;
};

class BareClient {
 public:
  // Forks its server, so there must be no threads yet. The server ends with this process.
  BareClient();

  // Reads that many random slots, with `depth` of them outstanding.
  void read(BareStyle style, size_t count, size_t depth);

 private:
  posix::Descriptor socket_;
  std::vector<u8> replies_;
  std::minstd_rand random_;
};

}  // namespace farseal::bench
