// Linux owns the real frames. Ours are buffers that a page passes through: UFFDIO_COPY takes it from one, and
// eviction copies it into one.
#pragma once

#include <vector>

#include "base/spin_lock.h"
#include "dilos/host.h"
#include "linux/stop.h"

namespace farseal::linux_host {

class FramePool {
 public:
  void provide(Platform& platform, size_t count) {
    free_.assign(round_up(count, 64) / 64, ~u64{0});
    frames_ = platform.allocate_dma(round_up(count, 64) * page_bytes);
  }

  dilos::Frame take() {
    const Locked locked(lock_);
    for (size_t word = 0; word < free_.size(); ++word) {
      const u64 bits = free_[word];
      if (bits == 0) continue;
      free_[word] = bits & (bits - 1);
      return frames_.at((word * 64 + __builtin_ctzll(bits)) * page_bytes);
    }
    stop_program(Text("the pager took more frames than it asked for"));
  }

  void release(dilos::Frame frame) {
    const size_t index = (frame.data - frames_.data) / page_bytes;
    const Locked locked(lock_);
    free_[index / 64] |= u64{1} << index % 64;
  }

  // Calls install(first, count) for each run that is neighbouring in both page and frame, and takes the
  // frames.
  template <typename Install>
  void install_in_runs(std::span<const dilos::Arrival> arrivals, Install install) {
    for (size_t first = 0, count = 0; first < arrivals.size(); first += count) {
      const dilos::Arrival& start = arrivals[first];
      const auto continues = [&](const dilos::Arrival& next) {
        return next.page == start.page + count && next.frame.data == start.frame.data + count * page_bytes;
      };
      for (count = 1; first + count < arrivals.size() && continues(arrivals[first + count]);) ++count;
      install(start, count);
    }
    for (const dilos::Arrival& arrival : arrivals) release(arrival.frame);
  }

 private:
  SpinLock lock_;
  DmaBuffer frames_;
  // A bit for each. The lowest is taken first, which stays in the cache and gives prefetches neighbouring
  // frames.
  std::vector<u64> free_;
};

}  // namespace farseal::linux_host
