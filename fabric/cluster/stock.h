// The room for extents that one node has granted.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "fabric/cluster/extents.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {

// Any thread may call anything, but not on the fault path.
class Stock {
 public:
  wire::Ask next_ask() {
    const std::lock_guard lock(mutex_);
    return {extent_bytes, wire::units_to_ask(granted_)};
  }

  void add(const wire::Grant& grant) {
    const std::lock_guard lock(mutex_);
    for (u64 offset = grant.bytes; offset > 0; ++granted_)
      ready_.push_back({grant.address + (offset -= extent_bytes), grant.key});
  }

  bool has_any() {
    const std::lock_guard lock(mutex_);
    return !ready_.empty();
  }

  std::optional<Copy> take(u8 node) {
    const std::lock_guard lock(mutex_);
    if (ready_.empty()) return std::nullopt;
    const Copy copy{ready_.back(), generation_, node, Copy::State::trusted};
    ready_.pop_back();
    ++copies_;
    return copy;
  }

  // A transfer for the old copy may still be on its way, so its room waits for a later generation.
  void give_back(const Copy& copy) {
    const std::lock_guard lock(mutex_);
    --copies_;
    if (copy.generation < session_start_) return;
    quarantined_.push_back(copy);
    release_quarantined();
  }

  // The node has closed every connection of the generations before this one.
  void begin(u32 generation) {
    const std::lock_guard lock(mutex_);
    generation_ = generation;
    release_quarantined();
  }

  // Forgets the session's room. With `if_unused`, refuses while any copy is in it.
  bool clear(u32 next_session_start, bool if_unused) {
    const std::lock_guard lock(mutex_);
    if (if_unused && copies_ != 0) return false;
    ready_.clear();
    quarantined_.clear();
    granted_ = 0;
    session_start_ = next_session_start;
    return true;
  }

  // In extents, whatever their state or session.
  u64 copies() const { return copies_; }

 private:
  void release_quarantined() {
    std::erase_if(quarantined_, [this](const Copy& copy) {
      if (copy.generation < generation_) ready_.push_back(copy.remote);
      return copy.generation < generation_;
    });
  }

  std::mutex mutex_;
  std::vector<Remote> ready_;
  std::vector<Copy> quarantined_;
  u64 granted_ = 0;
  u32 generation_ = 0;
  u32 session_start_ = 0;
  std::atomic<u64> copies_{0};
};

}  // namespace farseal::fabric
