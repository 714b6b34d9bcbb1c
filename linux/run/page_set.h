// A set of pages, at about a byte for each where they lie close together.
#pragma once

#include <bit>

#include "linux/run/far_ranges.h"

namespace farseal::run {

class PageSet {
 public:
  void add(dilos::PageNumber page) { words_[page / word_pages] |= u64{1} << page % word_pages; }

  void add(const Range& range) {
    for (u64 word = range.first / word_pages; word * word_pages < range.end; ++word)
      words_[word] |= bits_of(range, word);
  }

  void erase(const Range& range) {
    for (auto at = words_.lower_bound(range.first / word_pages);
         at != words_.end() && at->first * word_pages < range.end;) {
      at->second &= ~bits_of(range, at->first);
      at = at->second == 0 ? words_.erase(at) : std::next(at);
    }
  }

  bool contains(dilos::PageNumber page) const {
    const auto found = words_.find(page / word_pages);
    return found != words_.end() && (found->second >> page % word_pages & 1) != 0;
  }

  // Calls visit(page), in order, for those in the range. That may add pages outside the range.
  template <typename Visit>
  void for_each(const Range& range, Visit visit) const {
    for (auto at = words_.lower_bound(range.first / word_pages);
         at != words_.end() && at->first * word_pages < range.end; ++at) {
      for (u64 bits = at->second & bits_of(range, at->first); bits != 0; bits &= bits - 1)
        visit(at->first * word_pages + std::countr_zero(bits));
    }
  }

  // Adds the source's pages in `from`, renumbered to start at `to`. The source may be this set, if the two
  // places do not overlap.
  void copy(const PageSet& source, const Range& from, dilos::PageNumber to) {
    source.for_each(from, [&](dilos::PageNumber page) { add(page - from.first + to); });
  }

 private:
  static constexpr u64 word_pages = 64;

  static u64 bits_of(const Range& range, u64 word) {
    const auto below = [&](dilos::PageNumber page) {
      const u64 count = page - std::min(page, word * word_pages);
      return count >= word_pages ? ~u64{0} : (u64{1} << count) - 1;
    };
    return below(range.end) & ~below(range.first);
  }

  std::map<u64, u64> words_;
};

}  // namespace farseal::run
