// Serves the RNIC's packet queue over SMT, from the RNIC's polling loop.
#pragma once

#include "extensions/smt/station.h"
#include "fabric/packets/packet_port.h"

namespace farseal::smt {

// A request that is too long, shed, or left without a reply gets an empty response.
class Bridge final : public fabric::PacketClient {
 public:
  // cli/farseal/measuring/bridge.py has the same layout.
  struct Counters {
    u64 requests;
    u64 responses;
    u64 unanswered;
  };

  explicit Bridge(Station& station) : station_(station) {}

  void poll(fabric::PacketPort& port) override;
  std::optional<Rest> rest(u64 now_ns) override;

  // Read the counters only while the bridge is detached from the RNIC.
  const Counters& counters() const { return counters_; }

 private:
  struct Pending {
    RpcId rpc;  // zero once the request has been answered
    u64 since_ns;
  };

  bool forward_requests(fabric::PacketPort& port, u64 now_ns);
  bool forward_replies(fabric::PacketPort& port, u64 now_ns);
  void give_up(const RpcId& rpc);

  Station& station_;
  std::optional<Event> held_;  // a request that waits for room in the packet queue
  std::deque<Pending> pending_;
  u64 first_tag_ = 1;
  Counters counters_{};
  u64 last_busy_ns_ = 0;
  u64 next_look_ns_ = 0;
};

}  // namespace farseal::smt
