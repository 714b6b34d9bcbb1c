// Hands the packet queue's requests to idle unithreads, and sends their replies.
#pragma once

#include <array>
#include <atomic>

#include "adios/scheduler.h"
#include "fabric/packet_ring.h"

namespace farseal::adios {

// Enough to keep a link of some hundred microseconds busy.
inline constexpr size_t unithreads_per_worker = 32;

struct Packet {
  alignas(16) std::array<u8, fabric::max_packet_bytes> data;
  size_t size = 0;
};

inline Text oversized_reply(size_t bytes) {
  return Text("a request handler returned ", bytes, " bytes, but a reply holds at most ",
              fabric::max_packet_bytes);
}

class Dispatcher {
 public:
  struct Queues {
    fabric::PacketRing& requests;
    fabric::PacketRing& replies;
    const std::atomic<u32>& finish_requested;
  };

  Dispatcher(Scheduler& scheduler, const Queues& queues, dilos::Counters& counters)
      : scheduler_(scheduler), queues_(queues), counters_(counters) {}

  // For the running unithread. take() parks it until there is a request, and is false when serving is over.
  bool take(Packet& request);
  void reply(std::span<const u8> packet);

  // For the scheduler: starts at most one request.
  void dispatch();
  bool has_work() const { return !idle_.empty() && (finishing() || !queues_.requests.empty()); }

 private:
  struct Idle {
    Unithread& thread;
    Packet& request;
    bool has_request = false;
    Idle* next = nullptr;
  };

  bool finishing() const { return queues_.finish_requested.load(std::memory_order_acquire) != 0; }

  Scheduler& scheduler_;
  Queues queues_;
  dilos::Counters& counters_;
  LinkedQueue<Idle> idle_;
};

}  // namespace farseal::adios
