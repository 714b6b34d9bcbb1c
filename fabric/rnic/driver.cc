#include "fabric/rnic/driver.h"

#include <utility>

namespace farseal::rnic {

fabric::QueuePair* Driver::create_queue_pair(size_t work_requests) {
  const u32 index = device_.queue_pairs_open.load(std::memory_order_relaxed);
  if (index >= max_queue_pairs || work_requests > ring_entries) return nullptr;
  queue_pairs_[index].open(*this, index, work_requests);
  device_.queue_pairs_open.store(index + 1, std::memory_order_release);
  return &queue_pairs_[index];
}

void Driver::wake_if_asleep(u32 queue_pair) {
  if ((device_.engine_asleep.load(std::memory_order_relaxed) >> queue_pair & 1) == 0) return;
  device_.engine_asleep.store(0, std::memory_order_relaxed);
  waker_.wake_engine();
}

void Driver::RingQueuePair::open(Driver& driver, u32 index, size_t depth) {
  driver_ = &driver;
  rings_ = &driver.device_.queue_pairs[index];
  index_ = index;
  depth_ = depth;
}

bool Driver::RingQueuePair::post(std::span<const fabric::WorkRequest> chain) {
  if (chain.size() > depth_ - (posted_ - done_)) return false;
  for (const fabric::WorkRequest& request : chain) {
    rings_->requests[posted_++ % ring_entries].request = request;
  }
  rings_->doorbell.store(posted_, std::memory_order_release);
  driver_->wake_if_asleep(index_);
  return true;
}

std::optional<fabric::Completion> Driver::RingQueuePair::poll() {
  const CompletionEntry& entry = rings_->completions[polled_ % ring_entries];
  if (entry.number.load(std::memory_order_acquire) != polled_ + 1) {
    // No fence orders the doorbell before post()'s look at the sleep flag, so a wake-up can be missed there.
    if (done_ != posted_) driver_->wake_if_asleep(index_);
    return std::nullopt;
  }
  ++polled_;
  done_ = entry.requests_done;
  if (entry.bad_context < contexts_per_queue_pair) saw_bad_page_[entry.bad_context] = true;
  return fabric::Completion{entry.id, entry.status, entry.copy};
}

std::optional<fabric::ContextId> Driver::RingQueuePair::create_context() {
  if (contexts_ == contexts_per_queue_pair) return std::nullopt;
  return contexts_++;
}

bool Driver::RingQueuePair::context_saw_intact_page(fabric::ContextId context) {
  return context < contexts_ && !std::exchange(saw_bad_page_[context], false);
}

}  // namespace farseal::rnic
