#include "linux/region_map.h"

#include "base/posix/threads.h"
#include "base/spin_lock.h"
#include "linux/own_heap.h"

namespace farseal::linux_host {
namespace {

constexpr size_t most_ranges = size_t{1} << 22;

// Atomic because a reader may meet a writer. It then finds that `version` has changed, and tries again.
struct Entry {
  std::atomic<PageNumber> first, end, region;
  std::atomic<Watcher*> watcher;
  std::atomic<bool> is_inherited;

  FarRange get() const { return {{first, end}, region, watcher, is_inherited}; }
  void set(const FarRange& range) {
    first.store(range.pages.first, std::memory_order_release);
    end.store(range.pages.end, std::memory_order_release);
    region.store(range.region, std::memory_order_release);
    watcher.store(range.watcher, std::memory_order_release);
    is_inherited.store(range.is_inherited, std::memory_order_release);
  }
};

// Highest first, since Linux mostly maps each region below the last. The array is never freed: other threads
// and exit handlers may fault until the process is gone.
constinit std::atomic<Entry*> entries{nullptr};
constinit std::atomic<size_t> count{0};
constinit std::atomic<u32> version{0};  // odd during a change
constinit SpinLock changing;

class [[nodiscard]] Change {
 public:
  Change() { ++version; }
  ~Change() { ++version; }

 private:
  posix::SignalsBlocked quiet_;  // a handler that looked a page up would wait for its own thread
  Locked locked_{changing};
};

// The number of entries that end above the page.
size_t count_above(PageNumber page) {
  const size_t size = count;
  const std::span<const Entry> all(entries.load(), size);
  return std::ranges::partition_point(all, [page](const Entry& entry) { return entry.end > page; }) -
         all.begin();
}

void insert(size_t index, const FarRange& range) {
  if (entries == nullptr) {
    entries = reinterpret_cast<Entry*>(map_own_memory(most_ranges * sizeof(Entry)));
    posix::raw_syscall(SYS_madvise, entries.load(), most_ranges * sizeof(Entry), MADV_DONTDUMP);
  }
  if (count == most_ranges) stop_program(Text("a process can have at most ", most_ranges, " far regions"));
  for (size_t moved = count; moved > index; --moved) entries[moved].set(entries[moved - 1].get());
  entries[index].set(range);
  ++count;
}

void erase(size_t index) {
  for (--count; index < count; ++index) entries[index].set(entries[index + 1].get());
}

// Null stands for any watcher.
void cut_out(PageRange pages, const Watcher* watcher) {
  for (size_t index = count_above(pages.first); index-- > 0;) {
    const FarRange old = entries[index].get();
    if (old.pages.first >= pages.end) return;
    if (watcher != nullptr && old.watcher != watcher) continue;
    erase(index);
    for (const PageRange rest :
         {PageRange{old.pages.first, pages.first}, PageRange{pages.end, old.pages.end}}) {
      if (!rest.empty()) insert(index, {rest, old.region, old.watcher, old.is_inherited});
    }
  }
}

}  // namespace

void add_far_range(const FarRange& range) {
  const Change change;
  cut_out(range.pages, nullptr);
  insert(count_above(range.pages.first), range);
}

void remove_far_pages(PageRange pages, const Watcher* watcher) {
  const Change change;
  cut_out(pages, watcher);
}

void forget_far_ranges() {
  count = 0;
  version = 0;
  changing.unlock();
}

std::optional<FarRange> find_far_range(PageRange pages) {
  while (!pages.empty()) {
    const u32 before = version;
    const size_t above = count_above(pages.first);
    const FarRange lowest = above > 0 ? entries[above - 1].get() : FarRange{};
    if (before % 2 == 0 && version == before)
      return lowest.pages.within(pages).empty() ? std::nullopt : std::optional(lowest);
    posix::raw_syscall(SYS_sched_yield);
  }
  return std::nullopt;
}

}  // namespace farseal::linux_host
