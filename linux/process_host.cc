#include "linux/process_host.h"

#include <cstring>

#include "linux/stop.h"

namespace farseal::linux_host {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local volatile bool copying_victim = false;

}  // namespace

void ProcessHost::provide_frames(Platform& platform, size_t count) {
  const DmaBuffer frames = platform.allocate_dma(count * page_bytes);
  for (size_t index = 0; index < count; ++index) free_frames_.push_back(frames.at(index * page_bytes));
}

bool ProcessHost::is_copying_victim() { return copying_victim; }

dilos::Frame ProcessHost::take_frame() {
  const Locked locked(frames_lock_);
  if (free_frames_.empty()) stop_program(Text("the pager took more frames than it asked for"));
  const dilos::Frame frame = free_frames_.back();
  free_frames_.pop_back();
  return frame;
}

void ProcessHost::release_frame(dilos::Frame frame) {
  const Locked locked(frames_lock_);
  free_frames_.push_back(frame);
}

void ProcessHost::install(dilos::PageNumber page, dilos::Frame frame, bool writing) {
  userfault_.install(page, frame.data, writing);
  release_frame(frame);
}

// Protect, copy, drop: a write that races with this faults, and waits for the page's lock.
void ProcessHost::detach(std::span<dilos::Victim> victims) {
  std::array<dilos::PageNumber, dilos::max_batch> all{};
  std::array<dilos::PageNumber, dilos::max_batch> dirty{};
  size_t all_count = 0;
  size_t dirty_count = 0;
  for (const dilos::Victim& victim : victims) {
    all[all_count++] = victim.page;
    if (victim.dirty) dirty[dirty_count++] = victim.page;
  }
  userfault_.forbid_writes(std::span(dirty).first(dirty_count));

  copying_victim = true;
  for (dilos::Victim& victim : victims) {
    if (!victim.dirty) continue;
    victim.contents = take_frame();
    std::memcpy(victim.contents.data, reinterpret_cast<const void*>(victim.page * page_bytes), page_bytes);
  }
  std::atomic_signal_fence(std::memory_order_seq_cst);
  copying_victim = false;
  userfault_.drop(std::span(all).first(all_count));
}

}  // namespace farseal::linux_host
