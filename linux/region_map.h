// Which pages of the process are far, and whose, for every pager in it. Every call is safe in a signal
// handler, and looking up takes no lock.
#pragma once

#include <optional>

#include "linux/page_range.h"

namespace farseal::linux_host {

class Watcher;

// A region, or a part that is left after the program has unmapped others.
struct FarRange {
  PageRange pages;
  PageNumber region = 0;  // the first page that farseal_map() gave
  Watcher* watcher =
      nullptr;               // null if the range was far in the parent, and this process could not inherit it
  bool is_inherited = true;  // by a child of fork()
};

inline constexpr PageRange all_pages{0, u64{1} << dilos::page_number_bits};

// It replaces whatever was there.
void add_far_range(const FarRange& range);
// Takes those of the pages away that are the watcher's.
void remove_far_pages(PageRange pages, const Watcher* watcher);
// For a child of fork(), in which no other thread runs.
void forget_far_ranges();

// The lowest range that has any of the pages.
std::optional<FarRange> find_far_range(PageRange pages);

// Calls visit(range) with the far parts of the pages.
template <typename Visit>
void for_each_far_range(PageRange pages, Visit visit) {
  while (std::optional<FarRange> far = find_far_range(pages)) {
    far->pages = far->pages.within(pages);
    pages.first = far->pages.end;
    visit(*far);
  }
}

}  // namespace farseal::linux_host
