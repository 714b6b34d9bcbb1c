#include "memnode/chunks/store.h"

#include "base/posix/clock.h"
#include "base/posix/threads.h"

namespace farseal::memnode {

Store::Store(PoolMemory& pool_memory, Ledger& accounts)
    : pool(pool_memory),
      ledger(accounts),
      thread_(posix::start_quiet_thread("farseal-restock", [this] { handle_events(); })) {}

Store::~Store() {
  {
    const std::lock_guard lock(events_mutex_);
    stopping_ = true;
  }
  raised_.notify_one();
  thread_.join();
}

std::shared_ptr<Shelf> Store::shelf(Shelf::Geometry geometry) {
  const std::lock_guard lock(shelves_mutex_);
  std::erase_if(shelves_, [](const auto& each) { return each.second.expired(); });
  std::shared_ptr<Shelf> found = shelves_[geometry].lock();
  if (!found) shelves_[geometry] = found = std::make_shared<Shelf>(geometry, pool.bytes(), ledger);
  return found;
}

void Store::recall_all() {
  const std::lock_guard lock(shelves_mutex_);
  for (const auto& [geometry, each] : shelves_) {
    if (const std::shared_ptr<Shelf> shelf = each.lock()) shelf->recall();
  }
}

wire::Shortage Store::restock(Shelf& empty) {
  const wire::Shortage shortage = empty.restock();
  if (shortage != wire::Shortage::space || ledger.free_bytes() < empty.geometry.chunk_bytes) return shortage;
  recall_all();
  return empty.restock();
}

wire::Shortage Store::report_empty_queue(Shelf& empty) {
  ++empty_queues_;
  std::unique_lock lock(events_mutex_);
  const auto event = [&] {
    const wire::Shortage shortage = restock(empty);
    count_control_time(events_counted_ns_);
    return shortage;
  };
  std::future<wire::Shortage> verdict = events_.emplace_back(event).get_future();
  lock.unlock();
  raised_.notify_one();
  try {
    return verdict.get();
  } catch (const std::bad_alloc&) {
    return wire::Shortage::registration;
  }
}

void Store::handle_events() {
  for (;;) {
    std::unique_lock lock(events_mutex_);
    raised_.wait(lock, [this] { return stopping_ || !events_.empty(); });
    if (events_.empty()) return;
    std::packaged_task<wire::Shortage()> event = std::move(events_.front());
    events_.pop_front();
    lock.unlock();
    event();
  }
}

void Store::count_control_time(u64& counted_ns) {
  const u64 now_ns = posix::clock_ns(CLOCK_THREAD_CPUTIME_ID);
  control_cpu_ns_ += now_ns - std::exchange(counted_ns, now_ns);
}

}  // namespace farseal::memnode
