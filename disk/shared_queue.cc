#include "disk/shared_queue.h"

#include <poll.h>
#include <sched.h>

#include <cstring>
#include <numeric>

#include "base/posix/threads.h"

namespace farseal::disk {
namespace {

// The link has timeouts to watch, and another thread may replace the connection.
constexpr timespec longest_sleep{0, 1'000'000};

}  // namespace

SharedQueue::SharedQueue(Platform& platform, fabric::Link& link, const secure::KeyRing& keys,
                         secure::Route route, u64 timeout_ns, fabric::Opcode opcode,
                         dilos::Counters& counters)
    : platform_(platform),
      is_reading_(opcode == fabric::Opcode::read),
      counters_(counters),
      frames_(platform.allocate_dma(depth * page_bytes)),
      pages_(platform, link, keys, route, depth, timeout_ns) {
  std::iota(free_frames_.begin(), free_frames_.end(), 0);
}

void SharedQueue::transfer(std::span<Transfer> transfers, Text& blame) {
  if (transfers.empty()) return;
  Batch batch{transfers, blame};
  ++arriving_;
  std::unique_lock locked(mutex_);
  --arriving_;
  batches_.push_back(batch);
  start_what_fits();
  if (std::exchange(has_poller_, true)) {
    locked.unlock();
    while (batch.order.load(std::memory_order_acquire) == keep_waiting)
      posix::futex_wait(batch.order, keep_waiting);
    if (batch.order.load(std::memory_order_acquire) == leave) return;
    locked.lock();
  }
  poll_for(batch, locked);
}

// The batch may be gone as soon as it has its order. A wake-up at its old address does no harm.
void SharedQueue::tell(Batch& batch, Order order) {
  const std::atomic<u32>& word = batch.order;
  batch.order.store(order, std::memory_order_release);
  posix::futex_wake(word);
}

void SharedQueue::start_what_fits() {
  for (Batch* batch = batches_.front(); batch != nullptr; batch = batch->next) {
    while (batch->started < batch->transfers.size() && pages_.room() != 0) {
      Transfer& transfer = batch->transfers[batch->started++];
      const u8 frame = free_frames_[pages_.room() - 1];
      flights_[frame] = {batch, &transfer};
      const secure::PageTransfer page{.frame = frames_.at(frame * page_bytes),
                                      .remote = transfer.remote,
                                      .tweak = transfer.tweak,
                                      .epoch = transfer.epoch,
                                      .cookie = frame};
      if (is_reading_) {
        pages_.read(page);
      } else {
        std::memcpy(page.frame.data, transfer.bytes, page_bytes);
        pages_.write(page);
      }
    }
  }
}

bool SharedQueue::finish_what_has_come(LinkedQueue<Batch>& finished) {
  bool has_any = false;
  while (const std::optional<secure::PageQueue::Finished> page = pages_.finish_one()) {
    has_any = true;
    const auto [batch, transfer] = flights_[page->transfer.cookie];
    free_frames_[pages_.room() - 1] = static_cast<u8>(page->transfer.cookie);
    transfer->succeeded = page->intact;
    transfer->status = page->status;
    transfer->may_succeed_later = page->status != fabric::Status::success && pages_.failure_may_pass();
    if (page->intact && is_reading_) std::memcpy(transfer->bytes, page->transfer.frame.data, page_bytes);
    if (page->status != fabric::Status::success && batch->blame.empty() && pages_.failure() != nullptr)
      batch->blame = Text(pages_.failure());
    if (page->offloaded) counters_.offloaded_pages.on(0).add();
    ++batch->finished;
    if (!batch->is_finished()) continue;
    batches_.sift([done = batch](const Batch& each) { return &each == done; });
    finished.push_back(*batch);
  }
  return has_any;
}

void SharedQueue::poll_for(const Batch& own, std::unique_lock<std::mutex>& locked) {
  // Beside other requests, the core is better spent on them.
  if (batches_.size() == 1) spinning_.start(platform_.now_ns());
  for (;; locked.lock()) {
    LinkedQueue<Batch> finished;
    const bool has_progress = finish_what_has_come(finished);
    if (has_progress) start_what_fits();
    const bool is_done = own.is_finished();
    if (spinning_.is_spinning()) {
      const u64 now_ns = platform_.now_ns();
      if (is_done || spinning_.has_run_out(now_ns)) spinning_.end(now_ns);
    }
    // The newest request lasts the longest, so its thread hands the polling on least often.
    Batch* heir = is_done ? batches_.front() : nullptr;
    while (heir != nullptr && heir->next != nullptr) heir = heir->next;
    has_poller_ = !is_done || heir != nullptr;
    pollfd link{has_progress || spinning_.is_spinning() ? -1 : pages_.descriptor(), POLLIN, 0};

    locked.unlock();
    while (Batch* batch = finished.pop_front()) {
      if (batch != &own) tell(*batch, leave);
    }
    if (heir != nullptr) tell(*heir, poll);
    if (is_done) return;
    if (link.fd >= 0) ppoll(&link, 1, &longest_sleep, nullptr);
    // The mutex is not fair, so a poller that never sleeps would keep new requests out.
    while (link.fd < 0 && arriving_ != 0) sched_yield();
  }
}

}  // namespace farseal::disk
