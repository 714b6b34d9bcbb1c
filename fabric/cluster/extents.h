// Where each part of the pager's one long row of slots is kept.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "base/posix/mapping.h"
#include "base/spin_lock.h"
#include "fabric/channel.h"
#include "fabric/cluster/choices.h"
#include "fabric/cluster/contents.h"
#include "fabric/spare_room.h"
#include "fabric/wire/chunk_messages.h"

namespace farseal::fabric {

inline constexpr size_t max_copies =
    8;  // the replicas, and as many again that are doubted or on their way out

// An extent's worth of a node's memory: a chunk, or with no handle a part of a grant.
struct Room {
  u64 address = 0;
  u32 key = 0;
  wire::Handle handle = 0;
  bool is_shared = false;  // with another session, so it is never used for anything else
};

struct Copy {
  enum class State : u8 {
    none,
    trusted,
    doubted,  // until it has been checked: it is kept up, but read last and not counted
    behind,   // it has missed writes and gets no more, but may have the only good version of another page
    stale,    // it is given up
  };

  Room room;
  u32 generation = 0;  // its node's, when it was made, fell behind or became stale
  u8 node = 0;
  State state = State::none;
  bool is_unchecked = false;      // of a doubted one: no bad page has been confirmed in it
  bool is_beyond_repair = false;  // of a doubted one: it is read-only, or a repair did not hold
  u32 reports = 0;                // of bad pages, by the pager
  SlotSet missed{};               // of one that is behind

  // For a current one that has a bad page. True if nothing was known against it.
  bool doubt() {
    const bool was_trusted = std::exchange(state, State::doubted) == State::trusted;
    return std::exchange(is_unchecked, false) || was_trusted;
  }
  // If so, it has every write that has completed.
  bool is_current() const { return state == State::trusted || state == State::doubted; }
  bool is_behind() const { return state == State::behind; }
  // Whether it has every completed write to those bytes, which are no longer than a slot.
  bool has(u64 offset, u64 length) const {
    return is_current() || (is_behind() && !missed[offset / secure::sealed_bytes] &&
                            !missed[(offset + length - 1) / secure::sealed_bytes]);
  }
  void miss(u64 offset, u64 length) {
    missed[offset / secure::sealed_bytes] = missed[(offset + length - 1) / secure::sealed_bytes] = true;
  }
};

using Copies = std::array<Copy, max_copies>;

// Starts as zero bytes. Its last current copy stops being one only when the extent is vacated.
struct Extent {
  SpinLock lock;  // guards the rest
  bool is_being_rebuilt;
  bool copying;  // no write may begin
  u16 writers;   // while there are any, no copy is added
  u32 revision;  // counts the repairs and new copies
  Copies copies;
  Extent* next;  // the table's
  Contents contents;

  bool is_vacant() const { return std::ranges::count(copies, Copy::State::none, &Copy::state) == max_copies; }
};

// A page that another compute node has sealed.
struct SealedSlot {
  u64 remote;
  Seal seal;
};

// Finding room blocks, and the fault path may not. So the keeper places a few spare extents, and a part of
// the row takes one at its first use.
class ExtentTable {
 public:
  static constexpr u64 max_extents = u64{1} << 24;

  // With `maps_all_now`, the tables for the whole row are mapped at once, so that they can be locked in
  // memory.
  ExtentTable(u64 row_bytes, bool maps_all_now);
  ~ExtentTable();

  // These are safe on the fault path.

  u64 parts() const { return row_.size() / sizeof(void*); }
  Extent* find(u64 part) const { return row()[part].load(std::memory_order_acquire); }
  // Null if there is no spare.
  Extent* take(u64 part);
  // Its bytes are no longer needed, and no transfer for it is outstanding.
  void release(u64 part);
  // A write has begun to wait for a spare. Gives its number, which counts from 1.
  u64 note_wait() { return ++waits_; }

  // The keeper wants to be woken once there are no more spares than this.
  std::atomic<u64> low_water{0};
  // What ever_taken() is expected to reach soon.
  std::atomic<u64> forecast{0};
  SpareRoom* spare_room = &unread_spare_room_;  // set it before the first spare is added

  // Any thread may look through all the extents, of which some are vacant.
  u64 size() const { return size_.load(std::memory_order_acquire); }
  Extent& operator[](u64 index) const { return block_starts()[index / block_extents][index % block_extents]; }

  // The rest are the keeper's, but for install(), which replaces a part's extent.

  void install(u64 part, const Copies& copies, std::span<const SealedSlot> slots);

  u64 in_use() const { return in_use_; }
  u64 ever_taken() const { return ever_taken_; }
  u64 spares() const { return spares_.count; }
  u64 waits() const { return waits_; }
  bool is_awaited() const { return is_awaited_; }

  void add_spare(const Copies& copies);
  // Vacates the released extents, and the spares beyond so many. Gives their copies.
  std::vector<Copy> vacate(u64 spares_to_keep);

 private:
  // Few enough for a kernel, whose mappings take memory whether or not they are touched.
  static constexpr u64 block_extents = 512;

  struct Stack {
    void push(Extent& extent);
    Extent* pop();

    Extent* top = nullptr;
    std::atomic<u64> count{0};
  };

  void map_block_of(u64 index);
  Extent& occupy(const Copies& copies, std::span<const SealedSlot> slots = {});
  std::atomic<Extent*>* row() const { return reinterpret_cast<std::atomic<Extent*>*>(row_.data()); }
  Extent** block_starts() const { return reinterpret_cast<Extent**>(block_starts_.data()); }

  posix::Mapping row_;
  posix::Mapping block_starts_ = posix::Mapping::anonymous(max_extents / block_extents * sizeof(void*));
  std::vector<posix::Mapping> blocks_;
  std::atomic<u64> size_{0};
  std::atomic<u64> in_use_{0};
  std::atomic<u64> ever_taken_{0};
  std::atomic<u64> waits_{0};
  std::atomic<bool> is_awaited_{false};

  SpinLock lock_;  // guards these two, and changes to the row
  Stack spares_;
  Stack released_;
  SpareRoom unread_spare_room_;

  std::mutex occupying_;
  Stack vacant_;
};

}  // namespace farseal::fabric
