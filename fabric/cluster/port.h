// Where a member hands a channel to its one user, and gets it back.
#pragma once

#include "base/posix/swap_path.h"
#include "fabric/cluster/extents.h"

namespace farseal::fabric {

// On RDMA a window is good for one connection, so each has keys of its own, which the member's thread
// fetches.
class WindowKeys {
 public:
  void forget_all() { table_ = posix::sparse_table(sizeof(u64) << (32 - wire::tag_bits)); }
  // A key of 0 is none.
  void set(wire::Handle handle, u32 key) {
    at(handle).store(u64{handle} << 32 | key, std::memory_order_release);
  }
  u32 find(wire::Handle handle) const {
    const u64 both = exists() ? at(handle).load(std::memory_order_acquire) : 0;
    return both >> 32 == handle ? static_cast<u32>(both) : 0;
  }
  bool exists() const { return table_.size() != 0; }

 private:
  std::atomic<u64>& at(wire::Handle handle) const {
    return reinterpret_cast<std::atomic<u64>*>(table_.data())[handle >> wire::tag_bits];
  }

  posix::Mapping table_;
};

struct Port {
  enum class State : u8 { closed, wanted, ready };

  std::atomic<State> state{State::closed};
  // The user's while it is ready, and otherwise the member's.
  std::unique_ptr<Channel> channel;
  u32 generation = 0;
  u32 session_start = 0;
  u64 opened_ns = 0;

  WindowKeys keys;
  std::atomic<wire::Handle> wants_key_for{0};

  bool reaches(const Copy& copy) const { return copy.generation >= session_start; }
};

}  // namespace farseal::fabric
