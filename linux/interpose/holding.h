// Keeps a lock's far pages resident and writable. Linux reads a futex when a thread goes to sleep on it, and
// again after a signal or Ctrl-Z, and the C library aborts if that gives EFAULT.
#pragma once

#include "linux/region_map.h"
#include "linux/watcher.h"

namespace farseal::linux_host {

// Calls visit(watcher, page) for each far page of the bytes.
template <typename Visit>
void for_each_far_page(const volatile void* start, size_t bytes, Visit visit) {
  for_each_far_range(PageRange::of(start, bytes), [&](const FarRange& far) {
    for (PageNumber page = far.pages.first; far.watcher != nullptr && page < far.pages.end; ++page)
      visit(*far.watcher, page);
  });
}

// False if the bytes are not far.
inline bool hold_pages(const volatile void* start, size_t bytes, bool writing = true) {
  bool is_far = false;
  for_each_far_page(start, bytes, [&](Watcher& watcher, PageNumber page) {
    watcher.held_pages().hold(page);
    is_far = true;
    auto* byte = reinterpret_cast<volatile u8*>(std::max(page * page_bytes, reinterpret_cast<u64>(start)));
    // A read would succeed on a page that has been evicted, and awaits Watcher::finish_drops().
    if (writing || watcher.mode() == FaultMode::signal_first) {
      asm volatile("lock orb $0, %0"
                   : "+m"(*byte)
                   :
                   : "cc");  // a compiler may turn an atomic one into a load
    } else {
      [[maybe_unused]] const u8 read = *byte;
    }
  });
  return is_far;
}

inline void release_pages(const volatile void* start, size_t bytes) {
  for_each_far_page(start, bytes,
                    [](Watcher& watcher, PageNumber page) { watcher.held_pages().release(page); });
}

class [[nodiscard]] Holding {
 public:
  template <typename Lock>
  explicit Holding(Lock* lock, bool writing = true)
      : start_(lock), bytes_(hold_pages(lock, sizeof(Lock), writing) ? sizeof(Lock) : 0) {}
  Holding(const Holding&) = delete;
  ~Holding() {
    if (bytes_ > 0) release_pages(start_, bytes_);
  }

 private:
  const volatile void* start_;
  size_t bytes_;
};

}  // namespace farseal::linux_host
