// All of a closure but its pages: the root, the slot map, the loans and the tree nodes.
#pragma once

#include "dilos/freshness/tree.h"
#include "dilos/side_table.h"
#include "extensions/handoff/messages.h"
#include "extensions/handoff/sealed_link.h"

namespace farseal::handoff {

class Manifest {
 public:
  // The depth is that of the receiver's trees.
  explicit Manifest(u32 depth) : shape_(depth) {}

  void send(SealedLink& link) const;
  // The one checkpoint. Throws unless the runs lie in order within the region and within `room_bytes` of
  // slots, and each has a key. The nodes' MACs are the forest's to check.
  void receive(SealedLink& link, u64 room_bytes);

  // What both sides work out from the runs.
  std::vector<u64> extents() const;
  u64 node_count() const;
  // For each page, in order.
  std::vector<dilos::Slot> slots() const;
  std::vector<secure::Epoch> epochs() const;

  secure::Tweak tweak_of(dilos::Slot slot) const;

  Root root;
  std::vector<Run> runs;
  std::vector<fabric::Loan> loans;
  std::vector<freshness::StoredNode> nodes;

 private:
  u64 page_count() const { return root.bytes / page_bytes + (root.bytes % page_bytes != 0 ? 1 : 0); }
  u64 highest_slot() const;
  void check(u64 room_bytes) const;

  freshness::Shape shape_;
};

}  // namespace farseal::handoff
