// The room for extents that one node has given, and that no extent is using.
#pragma once

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "fabric/cluster/extents.h"

namespace farseal::fabric {

// Any thread may call anything, but not on the fault path.
class FreeRooms {
 public:
  void add(const Room& room) {
    const std::lock_guard lock(mutex_);
    ready_.push_back(room);
  }

  u64 size() {
    const std::lock_guard lock(mutex_);
    return ready_.size();
  }
  bool has_any() { return size() != 0; }

  bool has_chunks(u64 beyond) {
    const std::lock_guard lock(mutex_);
    return !unwanted_.empty() || std::cmp_greater(std::ranges::count_if(ready_, &Room::handle), beyond);
  }

  std::optional<Copy> take(u8 node) {
    const std::lock_guard lock(mutex_);
    if (ready_.empty()) return std::nullopt;
    const Copy copy{ready_.back(), generation_, node, Copy::State::trusted};
    ready_.pop_back();
    ++copies_;
    return copy;
  }

  // A transfer for a stale copy may still be on its way, so its room waits for a later generation.
  void give_back(const Copy& copy) {
    const std::lock_guard lock(mutex_);
    --copies_;
    if (copy.generation < session_start_) return;
    if (copy.room.is_shared) return unwanted_.push_back(copy.room.handle);
    if (copy.is_current()) return ready_.push_back(copy.room);
    quarantined_.push_back(copy);
    release_quarantined();
  }

  bool has_quarantined() {
    const std::lock_guard lock(mutex_);
    return !quarantined_.empty();
  }

  // For a room that has come from elsewhere with its bytes.
  Copy count_in(const Room& room, u8 node) {
    const std::lock_guard lock(mutex_);
    ++copies_;
    return {room, generation_, node, Copy::State::trusted};
  }

  // The room that was just taken holds no copy.
  void discount() { --copies_; }

  // Takes out the rooms that can be freed, but for so many.
  std::vector<wire::Handle> take_chunks(u64 kept) {
    const std::lock_guard lock(mutex_);
    std::vector<wire::Handle> handles = std::exchange(unwanted_, {});
    u64 seen = 0;
    std::erase_if(ready_, [&](const Room& room) {
      const bool goes = room.handle != 0 && ++seen > kept;
      if (goes) handles.push_back(room.handle);
      return goes;
    });
    return handles;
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
    unwanted_.clear();
    quarantined_.clear();
    session_start_ = next_session_start;
    return true;
  }

  // In extents, whatever their state or session.
  u64 copies() const { return copies_; }

 private:
  void release_quarantined() {
    std::erase_if(quarantined_, [this](const Copy& copy) {
      if (copy.generation < generation_) ready_.push_back(copy.room);
      return copy.generation < generation_;
    });
  }

  std::mutex mutex_;
  std::vector<Room> ready_;
  std::vector<wire::Handle> unwanted_;
  std::vector<Copy> quarantined_;
  u32 generation_ = 0;
  u32 session_start_ = 0;
  std::atomic<u64> copies_{0};
};

}  // namespace farseal::fabric
