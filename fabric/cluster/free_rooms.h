// The rooms that one memory node has given us and that no extent is using. A room is one extent's worth of
// the node's memory.
#pragma once

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "fabric/cluster/extents.h"

namespace farseal::fabric {

// All methods are thread-safe. They take a mutex, so the fault path must not call them.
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

  // A transfer for a stale copy may still be on its way, so its room is not reused until a later generation
  // of connections has begun.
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

  // Counts and returns a copy for a room that already holds data, because another session handed it over.
  Copy add_claimed_copy(const Room& room, u8 node) {
    const std::lock_guard lock(mutex_);
    ++copies_;
    return {room, generation_, node, Copy::State::trusted};
  }

  // Call this after take() if the room will not hold a copy of an extent, so that copies() omits it.
  void uncount_copy() { --copies_; }

  // Removes the unused chunks and returns their handles, for the caller to free. Up to `kept` reusable chunks
  // stay.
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

  // Starts a new generation. The node must have closed every connection of the earlier generations.
  void begin(u32 generation) {
    const std::lock_guard lock(mutex_);
    generation_ = generation;
    release_quarantined();
  }

  // Forgets all of the session's rooms. With `if_unused`, returns false and changes nothing while copies() is
  // not zero.
  bool clear(u32 next_session_start, bool if_unused) {
    const std::lock_guard lock(mutex_);
    if (if_unused && copies_ != 0) return false;
    ready_.clear();
    unwanted_.clear();
    quarantined_.clear();
    session_start_ = next_session_start;
    return true;
  }

  // Returns the number of extent copies on this node, whatever their state or session.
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
