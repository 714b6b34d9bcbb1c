// Lets many threads block on one PageQueue, with all their pages in flight together. One of the waiting
// threads polls for all, so a lone request wakes nobody.
#pragma once

#include <mutex>

#include "base/linked_queue.h"
#include "base/spin_account.h"
#include "dilos/counters.h"
#include "secure_path/page_queue.h"

namespace farseal::disk {

struct Transfer {
  u8* bytes = nullptr;  // a read changes them only to a page that has passed its check
  u64 remote = 0;
  secure::Tweak tweak;
  secure::Epoch epoch = 0;

  bool succeeded = false;
  fabric::Status status = fabric::Status::success;  // also for a page that came and failed its check
  bool may_succeed_later = false;                   // a node that is out of reach may still have the page
};

class SharedQueue {
 public:
  SharedQueue(Platform& platform, fabric::Link& link, const secure::KeyRing& keys, secure::Route route,
              u64 timeout_ns, fabric::Opcode opcode, dilos::Counters& counters);

  // Returns once all have ended. If any has failed, `blame` is the link's words on the first, if it has any.
  void transfer(std::span<Transfer> transfers, Text& blame);

 private:
  static constexpr size_t depth = secure::PageQueue::max_depth;

  // What a sleeping thread is told. A finished one leaves without taking the mutex again.
  enum Order : u32 { keep_waiting, poll, leave };

  // One call of transfer().
  struct Batch {
    std::span<Transfer> transfers;
    Text& blame;
    size_t started = 0;
    size_t finished = 0;
    std::atomic<u32> order{keep_waiting};
    Batch* next = nullptr;

    bool is_finished() const { return finished == transfers.size(); }
  };

  struct Flight {
    Batch* batch;
    Transfer* transfer;
  };

  void start_what_fits();
  bool finish_what_has_come(LinkedQueue<Batch>& finished);
  static void tell(Batch& batch, Order order);
  void poll_for(const Batch& own, std::unique_lock<std::mutex>& locked);

  Platform& platform_;
  bool is_reading_;
  dilos::Counters& counters_;
  DmaBuffer frames_;

  std::atomic<u32> arriving_{0};  // threads that want the mutex
  std::mutex mutex_;
  secure::PageQueue pages_;
  LinkedQueue<Batch> batches_;  // that are not finished
  bool has_poller_ = false;
  SpinAccount spinning_{40'000};
  std::array<Flight, depth> flights_{};  // by frame
  std::array<u8, depth> free_frames_{};  // a stack of pages_.room() numbers
};

}  // namespace farseal::disk
