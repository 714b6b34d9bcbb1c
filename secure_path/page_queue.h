// Moves pages between local frames and a memory node over one queue pair, sealed by the CPU or the RNIC.
#pragma once

#include <array>

#include "secure_path/key_ring.h"
#include "secure_path/offload.h"
#include "secure_path/route_chooser.h"

namespace farseal::secure {

struct PageTransfer {
  DmaBuffer frame;  // the plaintext; left alone by the caller until the transfer is finished
  u64 remote = 0;
  Tweak tweak;
  Epoch epoch = 0;
  // Both are the caller's, and come back with the transfer.
  u64 cookie = 0;
  i32 second_cookie = 0;
};

using fabric::Techniques;

// One thread uses it at a time. A failed transfer or a silent node stops the program, unless the link fails
// transfers singly.
class PageQueue {
 public:
  static constexpr size_t max_depth = 128;

  struct Finished {
    PageTransfer transfer;
    bool intact;  // if not, the frame of a read holds garbage that nobody may see
    bool offloaded;
    fabric::CopySet bad_copies;  // that a read was given before
    fabric::Status status;       // success, for a page that came and failed its check
  };

  PageQueue(Platform& platform, fabric::Link& link, const KeyRing& keys, Route route, size_t depth,
            u64 timeout_ns, Techniques techniques = {});

  size_t room() const { return free_count_; }
  size_t in_flight() const { return depth_ - free_count_; }
  bool idle() const { return free_count_ == depth_; }

  // Both need room().
  void read(const PageTransfer& transfer) { start(fabric::Opcode::read, transfer); }
  void write(const PageTransfer& transfer) { start(fabric::Opcode::write, transfer); }

  // Sends what the link is holding for a batch.
  void flush() { queue_pair_.flush(); }

  // A read that fails its check is first tried on the link's other copies.
  std::optional<Finished> finish_one();
  int descriptor() { return queue_pair_.descriptor(); }
  // Which nodes are to blame for a page that was not intact, if the link can say.
  const char* failure() const { return queue_pair_.failure(); }
  bool failure_may_pass() const { return queue_pair_.failure_may_pass(); }

 private:
  enum class Step : u8 { none, create_context, configure, data };

  // What one transfer has to itself. The records are the queue pair's context pool: there is one for each
  // request that can be outstanding, made at the start.
  struct Record {
    PageTransfer transfer;
    fabric::Opcode opcode = fabric::Opcode::read;
    fabric::ContextId context = fabric::no_context;
    DmaBuffer sealed;         // staging for a CPU engine
    u8* sealed_at = nullptr;  // that, or the slot itself
    bool offloaded = false;
    fabric::CopySet bad_copies = 0;
    Step next_step = Step::none;
    u64 started_ns = 0;  // if the chooser wants it timed
  };

  void start(fabric::Opcode opcode, const PageTransfer& transfer);
  void send(size_t index);
  fabric::WorkRequest data_request(size_t index) const;
  void offload(size_t index);
  bool verify(const Record& record);
  void post(std::span<const fabric::WorkRequest> chain);

  Platform& platform_;
  fabric::Link& link_;
  const KeyRing& keys_;
  Route route_;
  bool survives_nodes_ = link_.fails_transfers_singly();
  // Whoever talks to the NIC leaves a technique out, and only they do, or its cost would be paid twice.
  Techniques links_techniques_;
  Techniques techniques_;
  RouteChooser chooser_{platform_};
  size_t depth_;
  fabric::QueuePair& queue_pair_;
  Patience patience_;
  Record* records_;
  std::array<u8, max_depth> free_records_{};  // a stack, so that staging stays in the cache
  size_t free_count_ = 0;
};

}  // namespace farseal::secure
