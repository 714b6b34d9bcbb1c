// Sends prepared requests on an absolute schedule and checks the replies. It knows the protocol's header
// and digest, and nothing about any application.
#pragma once

#include <array>
#include <atomic>

#include "apps/protocol.h"
#include "fabric/packet_port.h"

namespace farseal::loadgen {

enum class Outcome : u8 { unsent = 0, lost = 1, right = 2, wrong = 3 };

// One run. The arrays have `count` entries and belong to the caller. Times count from the first poll.
// farseal_loadgen/loop.py has the same layout.
struct Plan {
  u64 count;
  u64 first_id;        // request n goes out as first_id + n; earlier runs used smaller ids
  u64 window;          // most requests outstanding at once; `count` or more makes the loop open
  u64 send_until_ns;   // what is not sent by then stays unsent
  u64 wait_until_ns;   // what is not answered by then stays lost
  u64 request_bytes;   // of each request
  const u8* requests;  // back to back
  const u64* due_ns;   // ascending
  const u64* body_bytes;
  const u64* body_digests;
  u64* sent_ns;
  u64* received_ns;
  Outcome* outcomes;
};
static_assert(sizeof(Plan) == 104);

// Packets that answer no outstanding request of this run.
struct Strays {
  u64 late;  // for an earlier run
  u64 duplicate;
  u64 unknown;
};

class LoadLoop final : public fabric::PacketClient {
 public:
  static bool accepts(const Plan& plan);

  explicit LoadLoop(const Plan& plan);

  void poll(fabric::PacketPort& port) override;

  // May be called from any thread. Once it is true, the loop touches neither the port nor the arrays.
  bool finished() const { return finished_.load(std::memory_order_acquire); }
  const Strays& strays() const { return strays_; }

 private:
  const u8* request(u64 index) const { return plan_.requests + index * plan_.request_bytes; }
  void send_due(fabric::PacketPort& port, u64 start_ns, u64 elapsed_ns);
  void record_reply(size_t bytes, u64 elapsed_ns);
  bool is_right(u64 index, const apps::Header& reply, size_t body_bytes) const;

  Plan plan_;
  std::optional<u64> start_ns_;
  u64 sent_ = 0;
  u64 answered_ = 0;
  Strays strays_{};
  std::atomic<bool> finished_ = false;
  std::array<u8, fabric::max_packet_bytes> packet_{};
};

}  // namespace farseal::loadgen
