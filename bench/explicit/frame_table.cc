#include "bench/explicit/frame_table.h"

#include <algorithm>

namespace farseal::bench {

using dilos::PageNumber;

FrameTable::FrameTable(Platform& platform, size_t pages, size_t frames, size_t workers)
    : platform_(platform),
      is_shared_(workers > 1),
      frames_(platform.allocate_dma(frames * page_bytes)),
      entries_(pages),
      pins_(workers) {
  for (size_t number = frames; number > 0; --number) free_frames_.push_back(number);
}

std::optional<Locked> FrameTable::lock_free_frames() {
  if (!is_shared_) return std::nullopt;
  return std::optional<Locked>(std::in_place, free_lock_);
}

dilos::Frame FrameTable::take_frame(size_t /*share*/) {
  const auto locked = lock_free_frames();
  const u32 number = free_frames_.back();
  free_frames_.pop_back();
  return frame(number);
}

void FrameTable::release_frame(dilos::Frame frame) {
  const auto locked = lock_free_frames();
  free_frames_.push_back(number_of(frame));
}

void FrameTable::install(PageNumber page, dilos::Frame frame, bool writing) {
  entries_[page].store(number_of(frame) | (writing ? writable : 0), std::memory_order_release);
}

void FrameTable::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  for (const dilos::Arrival& arrival : arrivals) install(arrival.page, arrival.frame, arrival.writable);
}

void FrameTable::allow_writes(PageNumber first, u64 count) {
  for (std::atomic<u32>& entry : std::span(entries_).subspan(first, count)) entry |= writable;
}

// The caller holds the page's lock, and fences before it looks at the pins.
dilos::Frame FrameTable::unmap(PageNumber page) {
  const u32 entry = entries_[page].load(std::memory_order_relaxed);
  entries_[page].store(0, std::memory_order_relaxed);
  return frame(entry & ~writable);
}

void FrameTable::detach(std::span<dilos::Victim> victims, size_t /*share*/) {
  for (dilos::Victim& victim : victims) victim.contents = unmap(victim.page);
  leaving_ = victims;
  if (is_shared_) std::atomic_thread_fence(std::memory_order_seq_cst);
}

bool FrameTable::flushed() {
  for (const Pin& pin : pins_) {
    if (std::ranges::binary_search(leaving_, pin.page.load(), {}, &dilos::Victim::page)) return false;
  }
  const auto locked = lock_free_frames();
  for (const dilos::Victim& victim : std::exchange(leaving_, {})) {
    if (!victim.dirty) free_frames_.push_back(number_of(victim.contents));
  }
  return true;
}

void FrameTable::drop(std::span<const PageNumber> pages) {
  for (const PageNumber page : pages) {
    const dilos::Frame contents = unmap(page);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (const Pin& pin : pins_) {
      for (u64 turns = 0; pin.page == page; ++turns) platform_.relax(turns);
    }
    release_frame(contents);
  }
}

}  // namespace farseal::bench
