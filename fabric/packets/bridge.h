// Carries datagrams between a UDP socket and the RNIC's packet queue, for any number of clients.
#pragma once

#include "fabric/packets/peer_table.h"

namespace farseal::udp {

// cli/farseal/measuring/bridge.py has the same layout.
struct BridgeCounters {
  u64 received;
  u64 oversized;   // received, and dropped
  u64 queue_full;  // received, and dropped
  u64 replies;
  u64 replies_dropped;  // the socket refused them, or their client has been forgotten
};

class Bridge final : public fabric::PacketClient {
 public:
  // `socket` is a bound UDP socket, which the caller still owns. Throws if the socket cannot be set up.
  explicit Bridge(int socket);

  void poll(fabric::PacketPort& port) override;
  std::optional<Rest> rest(u64 now_ns) override;

  // Call this only while the bridge is detached from the RNIC, whose thread updates the counters.
  const BridgeCounters& counters() const { return counters_; }

 private:
  // In messages. The batch is small, since page transfers may wait while the bridge is in the kernel.
  static constexpr size_t batch_size = 16;

  bool forward_requests(fabric::PacketPort& port);
  bool forward_replies(fabric::PacketPort& port);
  void send_replies();
  void address_reply(msghdr& message, const Peer& peer) const;

  int socket_;
  bool ipv6_;
  PeerTable peers_;
  ReceiveBatch requests_{batch_size};
  SendBatch replies_;
  std::array<u8, fabric::max_packet_bytes> reply_{};
  BridgeCounters counters_{};
  u64 awaited_ = 0;  // replies still expected, at most: the server does not answer every request
  u64 last_busy_ns_ = 0;
  u64 next_look_ns_ = 0;
};

}  // namespace farseal::udp
