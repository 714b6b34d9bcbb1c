// Sends prepared requests on an absolute schedule and checks the replies. It knows the protocol's header
// and digest, and nothing about any application.
#pragma once

#include <array>
#include <atomic>

#include "apps/protocol.h"
#include "fabric/packets/packet_port.h"

namespace farseal::loadgen {

enum class Outcome : u8 { unsent = 0, lost = 1, right = 2, wrong = 3 };

// One request. Its supplier sets the due time and the right body, and zeroes the rest. Times count from the
// first poll. farseal_loadgen/loop.py has the same layouts as this file.
struct Slot {
  u64 due_ns;  // ascending
  u64 body_digest;
  u64 sent_ns;
  u64 received_ns;
  u64 wire_sent_ns;  // these two are on the stamping device's clock, and 0 if it gave no stamp
  u64 wire_received_ns;
  u32 body_bytes;
  Outcome outcome;
  bool held;  // it went late, or never, behind a full queue
};
static_assert(sizeof(Slot) == 56);

// One run. The arrays are rings that belong to the caller: request n is at n % capacity.
struct Plan {
  u64 capacity;
  u64 first_id;       // request n goes out as first_id + n; earlier runs used smaller ids
  u64 window;         // most requests awaited at once; the largest value makes the loop open
  u64 patience_ns;    // after this, a request that the server seems to have dropped is no longer awaited
  u64 send_until_ns;  // what is not sent by then stays unsent
  u64 wait_until_ns;  // what is not answered by then stays lost
  u64 request_bytes;  // of each request
  const u8* requests;
  Slot* slots;
  bool echo;  // the right reply is the request itself
};
static_assert(sizeof(Plan) == 80);

// Packets that answer no outstanding request of this run.
struct Strays {
  u64 late;  // for an earlier run, or for a request that was given up
  u64 duplicate;
  u64 unknown;
};

class LoadLoop final : public fabric::PacketClient {
 public:
  static bool accepts(const Plan& plan);

  explicit LoadLoop(const Plan& plan) : plan_(plan) {}

  // The supplier's side, for any one thread. It may reuse the slots of the first settled() requests, and read
  // every slot once finished() is true. Until the supply is `complete`, a request is given up when half a
  // ring of later ones has been sent.
  void supply(u64 total, bool complete);
  u64 settled() const { return settled_.load(std::memory_order_acquire); }
  bool finished() const { return finished_.load(std::memory_order_acquire); }
  const Strays& strays() const { return strays_; }
  bool held() const { return held_; }  // whether a full queue is to blame for what was left unsent

  void poll(fabric::PacketPort& port) override;
  // Moves at most `burst` packets each way. Returns whether it moved any.
  bool advance(fabric::PacketPort& port, size_t burst);
  // The time on the port's clock before which only a reply can give the loop work.
  u64 next_send_ns() const;

  void stamp_sent(u64 id, u64 wire_ns);
  void stamp_received(u64 id, u64 wire_ns);  // before the loop is given that reply

 private:
  Slot& slot(u64 index) const { return plan_.slots[index % plan_.capacity]; }
  Slot* unsettled_slot(u64 id) const;
  std::span<u8> numbered_request(u64 index, std::span<u8> buffer) const;
  size_t receive_replies(fabric::PacketPort& port, size_t burst);
  size_t send_due(fabric::PacketPort& port, size_t burst, u64 supplied, u64 elapsed_ns);
  void record_reply(std::span<const u8> reply, u64 elapsed_ns);
  bool is_right(u64 index, std::span<const u8> reply);
  bool seems_dropped(u64 index, u64 elapsed_ns) const;
  void settle(bool complete, u64 elapsed_ns);

  Plan plan_;
  bool started_ = false;
  bool held_ = false;
  u64 start_ns_ = 0;
  u64 last_heard_ns_ = 0;
  u64 awaited_ = 0;

  // Places in the run: settled_ <= first_awaited_ <= sent_ <= supplied_.
  std::atomic<u64> settled_ = 0;
  u64 first_awaited_ = 0;
  u64 sent_ = 0;
  std::atomic<u64> supplied_ = 0;
  u64 past_newest_answered_ = 0;
  u64 past_newest_given_up_ = 0;

  std::atomic<bool> complete_ = false;
  std::atomic<bool> finished_ = false;
  Strays strays_{};
  std::array<u8, fabric::max_packet_bytes> request_{};
  std::array<u8, fabric::max_packet_bytes> reply_{};
};

// The id in a request or a reply; 0, which no run uses, if it is too short to have one.
inline u64 id_of(std::span<const u8> packet) {
  u64 id = 0;
  if (packet.size() >= sizeof(apps::Header))
    std::memcpy(&id, &packet[offsetof(apps::Header, id)], sizeof(id));
  return id;
}

}  // namespace farseal::loadgen
