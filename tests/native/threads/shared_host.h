// A platform and a host for real threads, with no signals or page tables, so that sanitizers can follow them.
#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <vector>

#include "base/posix/clock.h"
#include "base/posix/mapping.h"
#include "base/posix/random.h"
#include "dilos/pager.h"

namespace farseal::test {

class SharedPlatform final : public Platform {
 public:
  SharedPlatform() = default;
  SharedPlatform(const SharedPlatform&) = delete;
  ~SharedPlatform() {
    for (void* table : tables_) std::free(table);
  }

  // From the heap, where ASan guards its ends.
  void* allocate_table(size_t bytes) override {
    void* table = nullptr;
    if (posix_memalign(&table, page_bytes, bytes) != 0) stop(Text("no memory"));
    const std::lock_guard lock(mutex_);
    return std::memset(tables_.emplace_back(table), 0, bytes);
  }
  void* allocate_secret(size_t bytes) override { return allocate_table(bytes); }
  DmaBuffer allocate_dma(size_t bytes) override {
    return DmaBuffer{dma_.data(), 0}.at(dma_used_.fetch_add(round_up(bytes, page_bytes)));
  }
  void fill_random(std::span<u8> bytes) override { std::ranges::generate(bytes, posix::random_value<u8>); }
  u64 now_ns() override { return posix::monotonic_ns(); }
  void relax(u64 /*turns*/) override { sched_yield(); }

  std::span<u8> dma() const { return dma_.bytes(); }

 private:
  void end_program(const Text& cause) override {
    std::fprintf(stderr, "stopped: %s\n", cause.c_str());
    std::abort();
  }

  posix::Mapping dma_ = posix::Mapping::anonymous(16 * mib);
  std::atomic<size_t> dma_used_{0};
  std::mutex mutex_;
  std::vector<void*> tables_;
};

// Each page's mutex stands for the MMU: an access is either wholly before an unmapping, or faults.
class SharedHost final : public dilos::Host {
 public:
  SharedHost(Platform& platform, size_t pages, size_t frames) : platform_(platform), pages_(pages) {
    for (size_t count = 0; count < frames; ++count) free_frames_.push_back(platform.allocate_dma(page_bytes));
  }

  // False for a fault.
  template <typename Access>
  bool try_access(dilos::PageNumber number, bool writing, Access access) {
    Page& page = pages_.at(number);
    const std::lock_guard lock(page.mutex);
    if (page.frame.data == nullptr || (writing && !page.writable)) return false;
    page.accessed = true;
    access(reinterpret_cast<u64*>(page.frame.data));
    return true;
  }

  dilos::Frame take_frame(size_t /*share*/) override {
    const std::lock_guard lock(frames_mutex_);
    if (free_frames_.empty()) platform_.stop(Text("the pager broke its cap"));
    const dilos::Frame frame = free_frames_.back();
    free_frames_.pop_back();
    return frame;
  }
  void release_frame(dilos::Frame frame) override {
    std::fill_n(frame.data, page_bytes, 0xee);
    const std::lock_guard lock(frames_mutex_);
    free_frames_.push_back(frame);
  }
  void install(dilos::PageNumber number, dilos::Frame frame, bool writing) override {
    Page& page = pages_.at(number);
    const std::lock_guard lock(page.mutex);
    if (std::exchange(page.frame, frame).data != nullptr) platform_.stop(Text("installed twice"));
    page.writable = writing;
  }
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override {
    for (const dilos::Arrival& arrival : arrivals) install(arrival.page, arrival.frame, arrival.writable);
  }
  void allow_writes(dilos::PageNumber first, u64 count) override {
    for (Page& page : std::span(pages_).subspan(first, count)) {
      const std::lock_guard lock(page.mutex);
      page.writable = true;
    }
  }
  bool tag_pages(dilos::PageNumber first, const secure::PageMac& mac,
                 std::span<secure::Block> tags) override {
    for (secure::Block& tag : tags) {
      const std::lock_guard lock(pages_.at(first).mutex);
      tag = mac.tag(pages_[first++].frame.data);
    }
    return true;
  }
  bool take_accessed(dilos::PageNumber number) override { return pages_.at(number).accessed.exchange(false); }
  void detach(std::span<dilos::Victim> victims, size_t /*share*/) override {
    for (dilos::Victim& victim : victims) {
      victim.contents = unmap(victim.page);
      if (!victim.dirty) release_frame(victim.contents);
    }
  }
  bool flushed() override { return true; }
  void drop(std::span<const dilos::PageNumber> numbers) override {
    for (const dilos::PageNumber number : numbers) release_frame(unmap(number));
  }

 private:
  struct Page {
    std::mutex mutex;
    dilos::Frame frame;
    bool writable = false;
    std::atomic<bool> accessed{false};
  };

  dilos::Frame unmap(dilos::PageNumber number) {
    const std::lock_guard lock(pages_.at(number).mutex);
    return std::exchange(pages_[number].frame, {});
  }

  Platform& platform_;
  std::vector<Page> pages_;
  std::mutex frames_mutex_;
  std::vector<dilos::Frame> free_frames_;
};

}  // namespace farseal::test
