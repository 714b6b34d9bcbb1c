// Where each part of the pager's one long row of slots is kept.
#pragma once

#include <array>
#include <atomic>

#include "base/spin_lock.h"
#include "fabric/channel.h"
#include "fabric/extent_size.h"
#include "posix/mapping.h"

namespace farseal::fabric {

inline constexpr size_t max_nodes = 64;
inline constexpr size_t max_copies =
    8;  // the replicas, and as many again that are doubted or on their way out
inline constexpr u64 max_replicas = 4;

struct Copy {
  enum class State : u8 {
    none,
    trusted,
    doubted,  // its node has returned a bad page: it is kept up, but read last and not counted
    stale,    // it has missed a write
  };

  Remote remote;
  u32 generation = 0;  // its node's, when it was made or became stale
  u8 node = 0;
  State state = State::none;

  // If so, it has every write that has completed.
  bool is_current() const { return state == State::trusted || state == State::doubted; }
};

// Starts as zero bytes. Its last current copy never stops being one.
struct Extent {
  SpinLock lock;  // guards the rest
  bool copying;   // no write may begin
  u16 writers;    // while there are any, no copy is added
  std::array<Copy, max_copies> copies;
};

// Extents are placed in order, by one thread, ahead of the highest that has been used.
class ExtentTable {
 public:
  static constexpr u64 block_extents = 4096;
  static constexpr u64 max_extents = block_extents * 4096;

  u64 placed() const { return placed_.load(std::memory_order_acquire); }
  Extent& operator[](u64 index) const {
    return reinterpret_cast<Extent*>(blocks_[index / block_extents].data())[index % block_extents];
  }

  Extent& next() {
    if (posix::Mapping& block = blocks_[placed() / block_extents]; block.size() == 0)
      block = posix::Mapping::anonymous(block_extents * sizeof(Extent));
    return (*this)[placed()];
  }
  void publish_next() { placed_.fetch_add(1, std::memory_order_release); }

  // True if that is news.
  bool note_use(u64 index) {
    u64 known = used();
    while (known <= index && !used_.compare_exchange_weak(known, index + 1)) {
    }
    return known <= index;
  }
  u64 used() const { return used_.load(std::memory_order_relaxed); }

 private:
  std::array<posix::Mapping, max_extents / block_extents> blocks_;
  std::atomic<u64> placed_{0};
  std::atomic<u64> used_{0};
};

}  // namespace farseal::fabric
