#include "linux/process_host.h"

#include <cstring>

namespace farseal::linux_host {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local volatile bool copying_victim = false;

}  // namespace

bool ProcessHost::is_copying_victim() { return copying_victim; }

void ProcessHost::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  frames_.install_in_runs(arrivals, [this](const dilos::Arrival& first, size_t count) {
    userfault_.install(first.page, first.frame.data, false, count);
  });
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
