// Which of an address space's pages are far, and what a child of fork() gets of them.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "dilos/host.h"

namespace farseal::run {

struct Range {
  dilos::PageNumber first = 0;
  dilos::PageNumber end = 0;
  bool is_inherited = true;
  bool is_wiped_in_child = false;
  bool is_locked = false;  // so it is local for now

  bool contains(dilos::PageNumber page) const { return first <= page && page < end; }
  u64 pages() const { return end - first; }
  u64 address() const { return dilos::address_of(first); }
  u64 bytes() const { return pages() * page_bytes; }
  Range within(const Range& bounds) const {
    return {std::max(first, bounds.first), std::min(end, bounds.end), is_inherited, is_wiped_in_child,
            is_locked};
  }
};

class FarRanges {
 public:
  std::optional<Range> find(dilos::PageNumber page) const {
    const auto found = by_end_.upper_bound(page);
    return found != by_end_.end() && found->second.first <= page ? std::optional(found->second)
                                                                 : std::nullopt;
  }

  // The far parts of `bounds`, locked or not, in order.
  std::vector<Range> within(const Range& bounds) const {
    std::vector<Range> parts;
    if (bounds.pages() == 0) return parts;
    for (auto at = by_end_.upper_bound(bounds.first); at != by_end_.end() && at->second.first < bounds.end;
         ++at)
      parts.push_back(at->second.within(bounds));
    return parts;
  }

  std::vector<Range> paged_within(const Range& bounds) const { return within(bounds, false); }
  std::vector<Range> locked_within(const Range& bounds) const { return within(bounds, true); }
  bool is_paged(dilos::PageNumber page) const {
    const std::optional<Range> range = find(page);
    return range && !range->is_locked;
  }

  u64 pages() const {
    u64 sum = 0;
    for (const auto& [end, range] : by_end_) sum += range.pages();
    return sum;
  }

  void erase(const Range& gone) {
    for (const Range& part : within(gone)) {
      const Range whole = by_end_.extract(by_end_.upper_bound(part.first)).mapped();
      if (whole.first < part.first) by_end_[part.first] = whole.within({0, part.first});
      if (part.end < whole.end) by_end_[whole.end] = whole.within({part.end, whole.end});
    }
  }

  void assign(Range range) {
    if (range.pages() == 0) return;
    erase(range);
    for (const dilos::PageNumber beside : {range.first - 1, range.end}) {
      const std::optional<Range> other = find(beside);
      if (!other || other->is_inherited != range.is_inherited ||
          other->is_wiped_in_child != range.is_wiped_in_child || other->is_locked != range.is_locked)
        continue;
      by_end_.erase(other->end);
      range.first = std::min(range.first, other->first);
      range.end = std::max(range.end, other->end);
    }
    by_end_[range.end] = range;
  }

 private:
  std::vector<Range> within(const Range& bounds, bool is_locked) const {
    std::vector<Range> parts = within(bounds);
    std::erase_if(parts, [=](const Range& part) { return part.is_locked != is_locked; });
    return parts;
  }

  std::map<dilos::PageNumber, Range> by_end_;
};

}  // namespace farseal::run
