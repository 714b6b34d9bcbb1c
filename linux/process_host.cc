#include "linux/process_host.h"

#include <cstring>

#include "linux/stop.h"

namespace farseal::linux_host {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local volatile bool copying_victim = false;

}  // namespace

void ProcessHost::provide_frames(Platform& platform, size_t count) {
  free_frames_.assign(round_up(count, 64) / 64, ~u64{0});
  frames_ = platform.allocate_dma(round_up(count, 64) * page_bytes);
}

bool ProcessHost::is_copying_victim() { return copying_victim; }

dilos::Frame ProcessHost::take_frame() {
  const Locked locked(frames_lock_);
  for (size_t word = 0; word < free_frames_.size(); ++word) {
    const u64 bits = free_frames_[word];
    if (bits == 0) continue;
    free_frames_[word] = bits & (bits - 1);
    return frames_.at((word * 64 + __builtin_ctzll(bits)) * page_bytes);
  }
  stop_program(Text("the pager took more frames than it asked for"));
}

void ProcessHost::release_frame(dilos::Frame frame) {
  const size_t index = (frame.data - frames_.data) / page_bytes;
  const Locked locked(frames_lock_);
  free_frames_[index / 64] |= u64{1} << index % 64;
}

void ProcessHost::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  for (size_t first = 0, count = 0; first < arrivals.size(); first += count) {
    const dilos::Arrival& start = arrivals[first];
    const auto continues = [&](const dilos::Arrival& next) {
      return next.page == start.page + count && next.frame.data == start.frame.data + count * page_bytes;
    };
    for (count = 1; first + count < arrivals.size() && continues(arrivals[first + count]);) ++count;
    userfault_.install(start.page, start.frame.data, false, count);
  }
  for (const dilos::Arrival& arrival : arrivals) release_frame(arrival.frame);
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
