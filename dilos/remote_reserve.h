// How much room a program holds on its memory nodes, so that it can go on reading once they are full.
//
// To fetch a page it must evict one, which may never have been written out. It holds room for some of those
// pages, and keeps the rest local for as long as there is none. Only pages that a write filled are kept so:
// one that a read filled may be zeros, which need no room, and any number of those could follow.
#pragma once

#include "dilos/counters.h"

namespace farseal::dilos {

// The pages of the cap that are never kept so, and that paging has to itself on full nodes: an extent for
// each 4 MiB. It rises more slowly than the cap does, or growing would push kept pages out.
inline u64 working_pages(const Counters& counters) {
  const u64 cap = counters.cap_bytes.get() / page_bytes;
  return std::min(
      cap, std::max(cap * fabric::slots_per_extent / (4 * mib / page_bytes), fabric::slots_per_extent));
}

// How many of the keepable pages are in the way of the working pages, and so must be able to leave.
inline u64 pages_in_the_way(const Counters& counters, u64 keepable_pages) {
  const u64 wanted = keepable_pages + working_pages(counters);
  return std::min(keepable_pages, wanted - std::min(wanted, counters.cap_bytes.get() / page_bytes));
}

// The room for the never-written pages that cannot be kept, and for their counter trees.
inline u64 slots_for_unkeepable(const Counters& counters, u64 keepable_pages) {
  const u64 unwritten = counters.unwritten_pages();
  return unwritten - std::min(unwritten, keepable_pages) +
         (counters.tree_cache_bytes.get() != 0 ? fabric::slots_per_extent : 0);
}

// It is 0 until the program has begun to page.
inline u64 bytes_to_reserve(const Counters& counters) {
  if (counters.remote_bytes.get() == 0) return 0;
  const u64 pages = counters.spare_room.is_kept_up ? counters.keepable_pages.get() : 0;
  const u64 in_the_way = pages_in_the_way(counters, pages);
  // The others need no room, but without some they would stay local although the nodes are not full.
  const u64 slots = in_the_way != 0 ? in_the_way : std::min(pages, working_pages(counters));
  return (slots_for_unkeepable(counters, pages) + slots) * secure::sealed_bytes;
}

// How many keepable pages may leave now, while `leaving` pages are on their way out.
inline u64 keepable_pages_to_let_go(const Counters& counters, u64 leaving) {
  if (!counters.spare_room.is_kept_up || counters.remote_bytes.get() == 0) return ~u64{0};
  const u64 pages = counters.keepable_pages.get();
  const u64 room = counters.spare_room.extents.get() * fabric::slots_per_extent;
  return std::max(room - std::min(room, leaving + slots_for_unkeepable(counters, pages)),
                  pages_in_the_way(counters, pages));
}

}  // namespace farseal::dilos
