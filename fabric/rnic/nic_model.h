// The timing of a real NIC, as an input: when each request would complete. The software RNIC holds requests
// back until then, and the virtual-time host has no other NIC.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "fabric/queue_pair.h"

namespace farseal::rnic {

// All zeros adds nothing.
struct NicModel {
  u64 offload_ns = 0;           // for each page that the NIC seals or opens; pages overlap
  u64 pcie_ns = 0;              // a round trip, from a doorbell to its completion
  u64 megabits_per_second = 0;  // in each direction; 0 is no limit
};

// The ConnectX-6 Dx of Yoon and Moon's paper, from its sections 3.3, 5 and 5.2.
inline constexpr NicModel papers_nic{.offload_ns = 1000, .pcie_ns = 900, .megabits_per_second = 100'000};

// All queue pairs share the line, so any thread may ask.
class NicTimeline {
 public:
  NicTimeline(const NicModel& model, u64 link_delay_ns) : model_(model), link_delay_ns_(link_delay_ns) {}

  // If so, every request is due at once, and nobody need read a clock.
  bool is_instant() const {
    return (model_.offload_ns | model_.pcie_ns | model_.megabits_per_second | link_delay_ns_) == 0;
  }

  // Call once for each request, in its queue pair's order: a transfer takes its turn on the line.
  u64 due_ns(const fabric::WorkRequest& request, u64 posted_ns) {
    const bool reading = request.opcode == fabric::Opcode::read;
    if (!reading && request.opcode != fabric::Opcode::write)
      return posted_ns + (request.signaled ? model_.pcie_ns : 0);
    const u64 offload_ns = request.context != fabric::no_context ? model_.offload_ns : 0;
    return cross_line(reading, request.length, posted_ns) + model_.pcie_ns + link_delay_ns_ + offload_ns;
  }

  // The length may be anything that a driver wrote. One past the longest fails its own check later.
  u64 time_on_line_ns(u64 bytes) const {
    if (model_.megabits_per_second == 0) return 0;
    return (std::min(bytes, longest_bytes) * 8000 + model_.megabits_per_second - 1) /
           model_.megabits_per_second;
  }

 private:
  static constexpr u64 longest_bytes = mib;

  u64 cross_line(bool reading, u64 bytes, u64 posted_ns) {
    const u64 length_ns = time_on_line_ns(bytes);
    if (length_ns == 0) return posted_ns;
    std::atomic<u64>& free_at = line_free_at_ns_[reading ? 0 : 1];
    for (u64 before = free_at.load(std::memory_order_relaxed);;) {
      const u64 end = std::max(before, posted_ns) + length_ns;
      if (free_at.compare_exchange_weak(before, end, std::memory_order_relaxed)) return end;
    }
  }

  NicModel model_;
  u64 link_delay_ns_;
  std::array<std::atomic<u64>, 2> line_free_at_ns_{};  // inward, outward
};

}  // namespace farseal::rnic
