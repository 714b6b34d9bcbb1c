// Sends prepared requests on an absolute schedule and checks the replies. It knows the protocol's header
// and digest, and nothing about any application.
#pragma once

#include <array>
#include <atomic>

#include "apps/protocol.h"
#include "fabric/packets/packet_port.h"
#include "loadgen/native/splitting_port.h"
#include "loadgen/native/translator.h"

namespace farseal::loadgen {

enum class Outcome : u8 { unsent = 0, lost = 1, right = 2, wrong = 3 };

// One request. Its supplier sets the due time and the right body, and zeroes the rest. Times count from the
// start of the run. farseal_loadgen/loop.py and trace.py have the same layouts as this file.
struct Slot {
  u64 due_ns;  // ascending
  u64 body_digest;
  u64 sent_ns;
  u64 received_ns;
  u64 wire_sent_ns;  // these two are on the stamping device's clock, and 0 if it gave no stamp
  u64 wire_received_ns;
  u32 body_bytes;
  Outcome outcome;
  bool held;                   // it went late, or never, behind a full queue
  std::array<u8, 10> padding;  // neighbouring slots are written by different threads
};
static_assert(sizeof(Slot) == cache_line_bytes);

// One run. The arrays are rings that belong to the caller: request n is at n % capacity.
struct Plan {
  u64 capacity;
  u64 first_id;       // request n goes out as first_id + n; earlier runs used smaller ids
  u64 window;         // most requests awaited at once; the largest value makes the loop open
  u64 patience_ns;    // after this, a request that the server seems to have dropped is no longer awaited
  u64 send_until_ns;  // what is not sent by then stays unsent
  u64 wait_until_ns;  // what is not answered by then stays lost
  u64 request_bytes;  // of each request; one that is longer than a packet goes in parts
  const u8* requests;
  Slot* slots;
  bool echo;  // the right reply is the request itself

  // Several loops may share a run and its rings. Each sends the requests that lane_of() gives to its lane.
  u32 lane = 0;
  u32 lanes = 1;
  u64 start_ns = 0;                  // on the port's clock; 0 means at the first poll
  Translator* translator = nullptr;  // this lane's, if any
};
static_assert(sizeof(Plan) == 104);

// Requests are dealt out as if at random, so that each lane of a Poisson schedule is Poisson too. Taking
// turns would give each socket, and so each of a server's receive queues, smoother arrivals than that.
constexpr u32 lane_of(u64 index, u32 lanes) {
  u64 mixed = (index + 1) * 0x9e37'79b9'7f4a'7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58'476d'1ce4'e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d0'49bb'1331'11eb;
  return static_cast<u32>((mixed >> 32) * lanes >> 32);
}

// Packets that answer no outstanding request of this run.
struct Strays {
  u64 late;  // for an earlier run, or for a request that was given up
  u64 duplicate;
  u64 unknown;
};

class LoadLoop final : public fabric::PacketClient {
 public:
  static bool accepts(const Plan& plan);

  explicit LoadLoop(const Plan& plan);

  // The supplier's side, for any one thread. It may reuse the slots of the first settled() requests, and read
  // every slot once finished() is true, when that holds of every lane. Until the supply is `complete`, a
  // request is given up when half a ring of later ones has been sent.
  void supply(u64 total, bool complete);
  u64 settled() const { return settled_.load(std::memory_order_acquire); }
  bool finished() const { return finished_.load(std::memory_order_acquire); }
  const Strays& strays() const { return strays_; }
  bool held() const { return held_; }  // whether a full queue is to blame for what was left unsent

  void poll(fabric::PacketPort& port) override;
  // Moves at most `burst` packets each way. Returns whether it moved any.
  bool advance(fabric::PacketPort& server, size_t burst);
  // The time on the port's clock before which only a reply can give the loop work.
  u64 next_send_ns() const;

  // Keeps each request unsettled until its send stamp, or a later request's, has been given.
  void expect_send_stamps() { past_newest_stamped_ = 0; }
  // Stamps this lane's requests among those with ids from `first_id` to `last_id`. A request of several
  // packets keeps the stamp of the first.
  void stamp_sent(u64 first_id, u64 last_id, u64 wire_ns);
  void stamp_received(u64 id, u64 wire_ns);  // before the loop is given that reply

 private:
  Slot& slot(u64 index) const { return plan_.slots[index % plan_.capacity]; }
  bool is_own(u64 index) const { return plan_.lanes == 1 || lane_of(index, plan_.lanes) == plan_.lane; }
  u64 own_from(u64 index) const;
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
  bool sent_any_ = false;
  bool held_ = false;
  u64 start_ns_ = 0;
  u64 last_heard_ns_ = 0;
  u64 awaited_ = 0;

  // Places in the run: settled_ <= first_awaited_ <= sent_. Each of the three is a request of this lane.
  std::atomic<u64> settled_ = 0;
  u64 first_awaited_ = 0;
  u64 sent_ = 0;
  std::atomic<u64> supplied_ = 0;
  u64 past_newest_answered_ = 0;
  u64 past_newest_given_up_ = 0;
  u64 past_newest_stamped_ = ~u64{0};

  std::atomic<bool> complete_ = false;
  std::atomic<bool> finished_ = false;
  Strays strays_{};
  SplittingPort splitter_;
  std::array<u8, apps::max_request_bytes> request_{};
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
