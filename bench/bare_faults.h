// The least that paging by userfaultfd can cost: SIGBUS, UFFDIO_COPY from one cached page, and the oldest 64
// pages dropped together. Dirty ones are first copied to one cached page. No transfer, cipher, write
// protection or table.
#pragma once

#include <algorithm>
#include <csignal>
#include <cstring>
#include <vector>

#include "base/posix/error.h"
#include "base/posix/mapping.h"
#include "linux/userfault.h"

namespace farseal::bench {

// One to a thread.
class BareFaults {
 public:
  BareFaults(size_t region_pages, size_t local_pages, bool saves_pages = false)
      : region_(posix::Mapping::anonymous(region_pages * page_bytes)),
        resident_(round_down(local_pages, dilos::max_batch)),
        saves_pages_(saves_pages) {
    contents_.fill(expected(0));
    if (userfault_.watch(linux_host::PageRange::of(region_.data(), region_.size())) != 0)
      posix::fail("cannot watch the region");
    instance = this;
    struct sigaction action {};
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
      instance->serve(reinterpret_cast<u64>(info->si_addr));
    };
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    sigaction(SIGBUS, &action, nullptr);
  }

  volatile u64* start() const { return reinterpret_cast<u64*>(region_.data()); }
  static u64 expected(size_t /*page*/) { return 1; }
  u64 misses() const { return misses_.load(std::memory_order_relaxed); }

 private:
  void serve(u64 address) {
    const size_t place = misses() % resident_.size();
    if (misses() >= resident_.size() && place % dilos::max_batch == 0) {
      const auto oldest = std::span(resident_).subspan(place, dilos::max_batch);
      std::sort(oldest.begin(), oldest.end());
      std::array<iovec, dilos::max_batch> pages{};
      std::ranges::transform(oldest, pages.begin(), [this](u64 page) {
        if (saves_pages_) std::memcpy(saved_.data(), linux_host::PageRange::one(page).start(), page_bytes);
        return iovec{linux_host::PageRange::one(page).start(), page_bytes};
      });
      if (!userfault_.drop(pages)) std::abort();
    }
    resident_[place] = address / page_bytes;
    userfault_.install(linux_host::PageRange::one(resident_[place]),
                       reinterpret_cast<const u8*>(contents_.data()), true);
    misses_.store(misses() + 1, std::memory_order_relaxed);
  }

  static inline thread_local BareFaults* instance = nullptr;

  linux_host::Userfault userfault_{linux_host::Userfault::Delivery::signal};
  posix::Mapping region_;
  std::vector<dilos::PageNumber> resident_;
  bool saves_pages_;
  std::atomic<u64> misses_{0};
  alignas(page_bytes) std::array<u8, page_bytes> saved_{};
  alignas(page_bytes) std::array<u64, page_bytes / sizeof(u64)> contents_{};
};

}  // namespace farseal::bench
