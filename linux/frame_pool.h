// Linux owns the real frames. Ours are buffers that a page passes through: UFFDIO_COPY takes it from one, and
// eviction copies it into one.
#pragma once

#include <atomic>
#include <vector>

#include "dilos/host.h"
#include "linux/stop.h"

namespace farseal::linux_host {

class FramePool {
 public:
  void provide(Platform& platform, size_t count) {
    groups_ = std::vector<Group>(round_up(count, frames_per_group) / frames_per_group);
    frames_ = platform.allocate_dma(groups_.size() * frames_per_group * page_bytes);
  }

  // Takes the lowest free frame from `share` on, which stays in the cache and gives prefetches neighbouring
  // frames.
  dilos::Frame take(size_t share) {
    for (size_t number = share / frames_per_group; number < groups_.size(); ++number) {
      std::atomic<u32>& free = groups_[number].free;
      for (u32 bits = free.load(std::memory_order_relaxed); bits != 0;) {
        if (free.compare_exchange_weak(bits, bits & (bits - 1), std::memory_order_acquire))
          return frames_.at((number * frames_per_group + __builtin_ctz(bits)) * page_bytes);
      }
    }
    stop_program(Text("the pager took more frames than it asked for"));
  }

  void release(dilos::Frame frame) {
    const size_t index = (frame.data - frames_.data) / page_bytes;
    groups_[index / frames_per_group].free.fetch_or(u32{1} << index % frames_per_group,
                                                    std::memory_order_release);
  }

  // Calls install(first, count) for each run that is neighbouring in both page and frame and has one
  // protection, and takes the frames.
  template <typename Install>
  void install_in_runs(std::span<const dilos::Arrival> arrivals, Install install) {
    for (size_t first = 0, count = 0; first < arrivals.size(); first += count) {
      const dilos::Arrival& start = arrivals[first];
      const auto continues = [&](const dilos::Arrival& next) {
        return next.page == start.page + count && next.frame.data == start.frame.data + count * page_bytes &&
               next.writable == start.writable;
      };
      for (count = 1; first + count < arrivals.size() && continues(arrivals[first + count]);) ++count;
      install(start, count);
    }
    for (const dilos::Arrival& arrival : arrivals) release(arrival.frame);
  }

 private:
  static constexpr size_t frames_per_group = 32;

  struct alignas(cache_line_bytes) Group {
    std::atomic<u32> free{~u32{0}};  // a bit for each frame
  };

  DmaBuffer frames_;
  std::vector<Group> groups_;
};

}  // namespace farseal::linux_host
