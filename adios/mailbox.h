// Where one worker meets the dispatcher: a slot for its next request, and an outbox for replies that could
// not be sent at once.
#pragma once

#include <array>
#include <atomic>

#include "adios/scheduler.h"
#include "fabric/packets/packet_ring.h"

namespace farseal::adios {

// Enough to keep a link of some hundred microseconds busy.
inline constexpr size_t unithreads_per_worker = 32;

struct Packet {
  alignas(16) std::array<u8, fabric::max_packet_bytes> data;
  fabric::PacketHeader header;

  std::span<const u8> bytes() const { return std::span(data).first(header.size); }
};

inline Text oversized_reply(size_t bytes) {
  return Text("a request handler returned ", bytes, " bytes, but a reply holds at most ",
              fabric::max_packet_bytes);
}

class Dispatcher;

class Mailbox {
 public:
  using Outbox = fabric::BasicPacketRing<32 * kib>;

  Mailbox(Scheduler& scheduler, Dispatcher& dispatcher);

  // For the running unithread. take() parks it until there is a request, and is false when serving is over.
  // reply() waits for no send, unless even the outbox is full.
  bool take(Packet& request);
  void reply(const Packet& reply);

  // For the worker. exchange() opens the slot, plays the dispatcher, and starts at most one request. The slot
  // is closed while the worker runs a unithread, evicts or sleeps; close() is false if a request got in
  // first.
  void exchange(u32 outstanding_fetches);
  bool close();
  bool has_work() const;

  // For the dispatcher.
  bool is_open() const { return slot_.load(std::memory_order_relaxed) == Slot::open; }
  u32 outstanding_fetches() const { return outstanding_fetches_.load(std::memory_order_relaxed); }
  bool deliver_from(fabric::PacketRing& requests);
  Outbox& outbox() { return outbox_; }

 private:
  enum class Slot : u32 { closed, open, filling, filled };

  struct Idle {
    Unithread& thread;
    Packet& request;
    bool has_request = false;
    Idle* next = nullptr;
  };

  Scheduler& scheduler_;
  Dispatcher& dispatcher_;
  LinkedQueue<Idle> idle_;
  Idle* offered_ =
      nullptr;  // out of idle_ while the slot is not closed; the request goes straight to its buffer

  alignas(cache_line_bytes) std::atomic<Slot> slot_{Slot::closed};
  std::atomic<u32> outstanding_fetches_{0};
  Outbox outbox_;
};

}  // namespace farseal::adios
