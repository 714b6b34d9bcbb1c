// A region that can be handed over. It has a pager to itself, and so its own keys, trees and chunks.
#pragma once

#include "extensions/handoff/messages.h"
#include "extensions/handoff/slot_mover.h"
#include "linux/runtime.h"

namespace farseal::handoff {

class Region {
 public:
  // The paper's four. A read-only copy, and a hand-off in doubt, are in the second.
  enum class State : u8 { valid, read_only, waiting, invalid };

  // A hand-off whose answer has not come.
  struct Doubt {
    std::string url;
    u64 receiver;
    u64 number;
  };

  // It starts out waiting. Throws.
  explicit Region(const farseal_options& options);

  State state() const { return state_; }
  std::span<u8> bytes() const { return bytes_; }
  dilos::PageNumber first_page() const { return reinterpret_cast<u64>(bytes_.data()) / page_bytes; }
  u64 page_count() const { return round_up(bytes_.size(), page_bytes) / page_bytes; }

  // Once, while it is waiting.
  void map(u64 bytes);
  // Each writes out what is local, if it was valid, and makes the pager stop any access that the state
  // forbids.
  void make_valid();
  void make_read_only(const char* why);
  // This one also wipes the keys.
  void make_invalid(const char* why);

  // While it is valid. Rewrites the pages that keep mostly empty extents alive, once those take most of its
  // room.
  void compact();
  // Reads every page, so that the pager finds any bad copy and turns to another.
  void check_pages();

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
