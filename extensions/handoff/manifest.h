// Everything that a hand-off sends except the pages: the root, the slot map, the loans and the tree nodes.
#pragma once

#include "dilos/freshness/tree.h"
#include "dilos/side_table.h"
#include "extensions/handoff/messages.h"
#include "extensions/handoff/sealed_link.h"

namespace farseal::handoff {

class Manifest {
 public:
  // `depth` is the depth of the receiver's counter trees.
  explicit Manifest(u32 depth) : shape_(depth) {}

  void send(SealedLink& link) const;
  // The one place where a received manifest is validated. Throws unless the runs lie in order within the
  // region and within `room_bytes` of slots, and each has a key. The forest checks the nodes' MACs later.
  void receive(SealedLink& link, u64 room_bytes);

  // The extents in use and the number of tree nodes. Neither is sent: both sides derive them from the runs.
  std::vector<u64> extents() const;
  u64 node_count() const;
  // The slot and the key epoch of each sealed page, in page order.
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
