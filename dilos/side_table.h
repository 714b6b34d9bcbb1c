// The authority on each far page. An entry starts empty and never moves, and look-ups take no lock.
//
// A block of 256 neighbouring pages that is well used has a page of entries in a radix tree. Until then its
// pages have a small node each in a crit-bit tree, so that sparse data does not pay for its gaps. Those
// entries stay where they are when the block gets its page, which holds a forwarding address for each.
#pragma once

#include "base/sparse_array.h"
#include "dilos/page_entry.h"

namespace farseal::dilos {

class SideTable {
  using Blocks = SparseArray<PageEntry, page_number_bits + space_number_bits>;

 public:
  static constexpr u64 size = Blocks::size;

  explicit SideTable(Platform& platform) : platform_(platform), blocks_(platform) {}

  PageEntry& operator[](PageNumber page) { return follow(place_of(page)); }
  // The two halves of that. The first does not read the place, so a caller can prefetch it.
  PageEntry& place_of(PageNumber page) {
    PageEntry* place = blocks_.find(page);
    return place != nullptr ? *place : add(page, false);
  }
  static PageEntry& follow(PageEntry& place) {
    if (!place.has(forwarded)) [[likely]]
      return place;
    return *reinterpret_cast<PageEntry*>(u64{place.history.load(std::memory_order_relaxed)} << 32 |
                                         place.link.load(std::memory_order_relaxed));
  }

  // Null if the page has no entry yet, or lies beyond the table.
  PageEntry* find(PageNumber page) {
    PageEntry* place = blocks_.find(page);
    return place != nullptr ? &follow(*place) : find_lone(page);
  }

  // Says that much of the page's block is about to be used.
  void expect_neighbours(PageNumber page) {
    if (blocks_.find(page) == nullptr) add(page, true);
  }

  // Calls visit(page, entry), in order, for the pages of [first, end) that have entries.
  template <typename Visit>
  void for_each_present(PageNumber first, PageNumber end, Visit visit) {
    u64 visits = 0;
    const auto step = [&](PageNumber page, PageEntry& entry) {
      visit(page, entry);
      if (++visits % block_pages == 0) platform_.note_long_walk();
    };
    while (first < end) {
      Lone* next = first_lone_from(first);
      const PageNumber stop = next != nullptr ? std::min(next->page, end) : end;
      blocks_.for_each_present(first, stop,
                               [&](PageNumber page, PageEntry& place) { step(page, follow(place)); });
      if (stop < end) step(stop, next->entry);
      first = stop + 1;
    }
  }

  // Keeps for reuse what only [first, end) needs. Its pages must be empty, and nobody else using the table.
  void release(PageNumber first, PageNumber end);

 private:
  static constexpr u64 block_pages = Blocks::leaf_elements;

  // Nothing, a Lone, or a Branch with the lowest bit set.
  using Link = std::atomic<uintptr_t>;

  struct Lone {
    PageEntry entry;
    PageNumber page;
  };

  // Covers a range of pages that is aligned to its size, a power of two, and has Lones in both its halves.
  struct Branch {
    PageNumber middle;
    std::array<Link, 2> halves;

    u64 half() const { return middle & (0 - middle); }
    bool covers(PageNumber page) const { return page - (middle - half()) < 2 * half(); }
    Link& side_of(PageNumber page) { return halves[page >= middle ? 1 : 0]; }
  };

  union Node {
    Lone lone;
    Branch branch;
    Node* next_spare;
  };

  static bool is_branch(uintptr_t link) { return link % 2 != 0; }
  static Branch& branch_at(uintptr_t link) { return *reinterpret_cast<Branch*>(link - 1); }
  static Lone* lone_at(uintptr_t link) { return reinterpret_cast<Lone*>(link); }

  PageEntry* find_lone(PageNumber page);
  Lone* first_lone_from(PageNumber page);
  PageEntry& add(PageNumber page, bool wants_block);
  bool deserves_block(PageNumber page);
  PageEntry& add_block(PageNumber page);
  PageEntry& add_lone(PageNumber page);
  void remove_lone(PageNumber page);
  void* take_node();
  void keep_node(void* node);

  Platform& platform_;
  Blocks blocks_;
  Link lones_{0};

  alignas(cache_line_bytes) SpinLock adding_;  // guards the rest
  Node* spare_ = nullptr;
  u64 lones_added_ = 0;
};

}  // namespace farseal::dilos
