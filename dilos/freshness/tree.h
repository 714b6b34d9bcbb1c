// The counter trees' shape and their nodes, in format 1. docs/freshness.md has the reasons.
#pragma once

#include "crypto/cmac.h"
#include "fabric/extent_size.h"

namespace farseal::freshness {

inline constexpr u64 leaf_arity = 64;
inline constexpr u64 inner_arity = 8;
inline constexpr u32 default_depth = 2;
inline constexpr u32 deepest = 4;
inline constexpr u64 leaves_per_extent = round_up(fabric::slots_per_extent, leaf_arity) / leaf_arity;

// A child's counter has `global` in its high bits and the child's local counter in the low 16. It is 0 if the
// child has never been written.
struct Node {
  u64 counter_of(u64 child) const { return local[child] != 0 ? global << 16 | local[child] : 0; }

  u64 global;
  std::array<u16, leaf_arity> local;
};

struct StoredNode {
  Node node;
  secure::Block mac;
};
static_assert(sizeof(StoredNode) == 152 && sizeof(StoredNode) == fabric::piece_bytes);

// Tree nodes are stored consecutively in remote slots, and no node crosses from one slot to the next.
inline constexpr u64 nodes_per_slot = secure::sealed_bytes / sizeof(StoredNode);

// Binds a node to its forest, its place, and the counter that its parent has for it.
secure::Block mac_of(const secure::Cmac& key, u64 number, u64 counter, const Node& node);

// A subtree's nodes are numbered from its top, level by level, and the subtrees one after another.
class Shape {
 public:
  explicit constexpr Shape(u32 depth)
      : leaves_(u64{1} << 3 * (depth - 1)), nodes_((leaves_ * inner_arity - 1) / (inner_arity - 1)) {}

  // Returns the index of a slot's counter among all the leaves' counters. No leaf is shared between extents.
  static constexpr u64 position_of(u64 slot) {
    return (slot - 1) / fabric::slots_per_extent * leaves_per_extent * leaf_arity +
           (slot - 1) % fabric::slots_per_extent;
  }

  constexpr u64 nodes_for(u64 leaves) const { return round_up(leaves, leaves_) / leaves_ * nodes_; }
  constexpr u64 subtree_of(u64 number) const { return number / nodes_; }
  constexpr u64 number_of_leaf(u64 leaf) const {
    return leaf / leaves_ * nodes_ + nodes_ - leaves_ + leaf % leaves_;
  }
  constexpr bool is_leaf(u64 number) const { return number % nodes_ >= nodes_ - leaves_; }
  constexpr u64 leaf_at(u64 number) const {
    return subtree_of(number) * leaves_ + number % nodes_ - (nodes_ - leaves_);
  }
  constexpr bool is_top(u64 number) const { return number % nodes_ == 0; }
  // For parent_of() and place_in_parent(), the node must not be the top of its subtree.
  constexpr u64 parent_of(u64 number) const {
    return round_down(number, nodes_) + (number % nodes_ - 1) / inner_arity;
  }
  constexpr u64 place_in_parent(u64 number) const { return (number % nodes_ - 1) % inner_arity; }

 private:
  u64 leaves_;
  u64 nodes_;
};

}  // namespace farseal::freshness
