// A region that can be handed over. It has a pager to itself, and so its own keys, trees and chunks.
#pragma once

#include "extensions/handoff/messages.h"
#include "extensions/handoff/slot_mover.h"
#include "linux/runtime.h"

namespace farseal::handoff {

class Region {
 public:
  // The MMT paper's four states. A read-only copy, and a region whose hand-off is in doubt, are `read_only`.
  enum class State : u8 { valid, read_only, waiting, invalid };

  // A transfer whose commit the receiver has not yet answered.
  struct Doubt {
    std::string url;
    u64 receiver;
    u64 number;
  };

  // A new region is in the waiting state. Throws on failure.
  explicit Region(const launch::Options& options);

  State state() const { return state_; }
  std::span<u8> bytes() const { return bytes_; }
  dilos::PageNumber first_page() const { return reinterpret_cast<u64>(bytes_.data()) / page_bytes; }
  u64 page_count() const { return round_up(bytes_.size(), page_bytes) / page_bytes; }

  // Must be called only once, while the region is waiting.
  void map(u64 bytes);
  // Each make_ call has the pager stop the program, with the reason `why`, at an access that the new state
  // forbids. Leaving the valid state also writes out the local pages.
  void make_valid();
  void make_read_only(const char* why);
  // Also wipes the region's keys.
  void make_invalid(const char* why);

  // The region must be valid. If holes take most of the room in its extents, this rewrites the pages of the
  // mostly empty extents, so that those can be freed.
  void compact();
  // Reads every page, so that the pager finds any bad replica and switches to another.
  void check_pages();

  // Calls visit(page, slot, epoch) for each page that has a sealed copy. `visit` must not touch the region.
  void for_each_sealed(auto visit) {
    const linux_host::Runtime::Exclusive exclusive(runtime_);
    pager().for_each_sealed(exclusive, first_page(), page_count(), visit);
  }

  linux_host::Runtime& runtime() { return runtime_; }
  dilos::Pager& pager() { return runtime_.pager(); }
  freshness::Forest& forest() { return *runtime_.attachment().forest(); }
  fabric::Cluster* cluster() { return runtime_.attachment().cluster(); }
  SlotMover& mover();

  GlobalAddress address{};
  std::string sender;
  std::optional<Doubt> doubt;

 private:
  linux_host::Runtime runtime_;
  State state_ = State::waiting;
  std::span<u8> bytes_;
  std::optional<SlotMover> mover_;
};

}  // namespace farseal::handoff
