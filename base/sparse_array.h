// A huge array that takes memory only where it is used.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "base/platform.h"
#include "base/spin_lock.h"

namespace farseal {

// A radix tree of one-page nodes. An element starts as zero bytes and never moves; look-ups take no lock.
template <typename T, unsigned IndexBits>
class SparseArray {
 public:
  static constexpr u64 size = u64{1} << IndexBits;
  static constexpr u64 leaf_elements = page_bytes / sizeof(T);

  explicit SparseArray(Platform& platform) : platform_(platform) {}

  T& operator[](u64 index) { return static_cast<T*>(follow(link_to_leaf(index)))[index % leaf_elements]; }

  // For an element that has no memory yet. Calls prepare(elements) on its leaf before any look-up can see
  // that.
  template <typename Prepare>
  void add_leaf(u64 index, Prepare prepare) {
    std::atomic<void*>& link = link_to_leaf(index);
    const Locked locked(growing_);
    void* leaf = new_node();
    prepare(static_cast<T*>(leaf));
    link.store(leaf, std::memory_order_release);
  }

  // Null if the element has no memory yet, or lies beyond the array.
  T* find(u64 index) {
    if (index >= size) return nullptr;
    u64 span = 0;
    void* leaf = descend(index, span);
    return leaf != nullptr ? &static_cast<T*>(leaf)[index % leaf_elements] : nullptr;
  }

  // Calls visit(index, element) for the elements of [first, end) that have memory, skipping the holes.
  template <typename Visit>
  void for_each_present(u64 first, u64 end, Visit visit) {
    for (u64 index = first; index < end;) {
      u64 span = 0;
      void* node = descend(index, span);
      const u64 stop = std::min(end, round_down(index, span) + span);
      for (; node != nullptr && index < stop; ++index) {
        visit(index, static_cast<T*>(node)[index % leaf_elements]);
      }
      index = stop;
    }
  }

  // Keeps for reuse the nodes that lie wholly in [first, end). Nobody else may be using the array.
  void release(u64 first, u64 end) { release_under(root_, 0, root_span, first, end); }

 private:
  static_assert(page_bytes % sizeof(T) == 0);
  static constexpr u64 fan_out = page_bytes / sizeof(void*);
  static constexpr u64 root_span = [] {
    u64 span = leaf_elements;
    while (span < size) span *= fan_out;
    return span;
  }();

  // `span` is the number of elements under `node`.
  static std::atomic<void*>& child(void* node, u64 index, u64 span) {
    return static_cast<std::atomic<void*>*>(node)[index / (span / fan_out) % fan_out];
  }

  std::atomic<void*>& link_to_leaf(u64 index) {
    std::atomic<void*>* link = &root_;
    for (u64 span = root_span; span > leaf_elements; span /= fan_out) {
      link = &child(follow(*link), index, span);
    }
    return *link;
  }

  // Gives the leaf, or null; and in `span` the size of the leaf, or of the hole.
  void* descend(u64 index, u64& span) {
    void* node = root_.load(std::memory_order_acquire);
#pragma GCC unroll 8
    for (span = root_span; span > leaf_elements; span /= fan_out) {
      if (node == nullptr) break;
      node = child(node, index, span).load(std::memory_order_acquire);
    }
    return node;
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
  void release_under(std::atomic<void*>& link, u64 start, u64 span, u64 first, u64 end) {
    void* node = link.load(std::memory_order_relaxed);
    if (node == nullptr) return;
    const u64 step = span / fan_out;
    if (span > leaf_elements) {
      for (u64 at = round_down(std::max(start, first), step); at < std::min(start + span, end); at += step)
        release_under(child(node, at, span), at, step, first, end);
    }
    if (start < first || start + span > end) return;
    link.store(nullptr, std::memory_order_relaxed);
    __builtin_memset(node, 0, page_bytes);
    *static_cast<void**>(node) = std::exchange(spare_, node);
  }

  void* new_node() {
    if (spare_ == nullptr) return platform_.allocate_table(page_bytes);
    return std::exchange(spare_, std::exchange(*static_cast<void**>(spare_), nullptr));
  }

  void* follow(std::atomic<void*>& link) {
    void* node = link.load(std::memory_order_acquire);
    return node != nullptr ? node : grow(link);
  }

  [[gnu::noinline]] void* grow(std::atomic<void*>& link) {
    const Locked locked(growing_);
    if (link.load(std::memory_order_relaxed) == nullptr) {
      link.store(new_node(), std::memory_order_release);
    }
    return link.load(std::memory_order_relaxed);
  }

  Platform& platform_;
  std::atomic<void*> root_{nullptr};
  SpinLock growing_;
  void* spare_ = nullptr;  // each holds the next
};

}  // namespace farseal
