// A block of ordinary memory for the length of a call. Safe in a signal handler.
#pragma once

#include <array>
#include <atomic>

#include "linux/own_heap.h"

namespace farseal::linux_host {

class SpareMemory {
 public:
  static constexpr size_t usual_bytes = mib;

  // A block of the usual size is used again afterwards. Any other is new, and is unmapped.
  explicit SpareMemory(size_t bytes = usual_bytes) : bytes_(bytes) {
    for (std::atomic<u8*>& place : unused) {
      if (bytes == usual_bytes && start_ == nullptr) start_ = place.exchange(nullptr);
    }
    if (start_ != nullptr) return;
    start_ = map_own_memory(bytes);
    posix::raw_syscall(SYS_madvise, start_, bytes, MADV_DONTDUMP);
  }
  SpareMemory(const SpareMemory&) = delete;
  ~SpareMemory() {
    for (std::atomic<u8*>& place : unused) {
      if (u8* empty = nullptr; bytes_ == usual_bytes && place.compare_exchange_strong(empty, start_)) return;
    }
    posix::raw_syscall(SYS_munmap, start_, bytes_);
  }

  u8* data() const { return start_; }
  size_t size() const { return bytes_; }

 private:
  static constinit inline std::array<std::atomic<u8*>, 8> unused{};

  u8* start_ = nullptr;
  size_t bytes_;
};

}  // namespace farseal::linux_host
