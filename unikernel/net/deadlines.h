#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "unikernel/machine/clock.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

struct FiledDeadline {
  u64 due_ns = never;
  size_t shelf = 0;
};

// Many deadlines, at a cost that does not grow with their number. Each is filed by the logarithm of the time
// that it has left, so near ones never disturb far ones. T has the members `in_deadlines`, a Link, and
// `filed`, a FiledDeadline.
template <typename T>
class Deadlines {
 public:
  // An earlier deadline that the element has already stays. The deadline is in the future.
  void add(T& element, u64 due_ns, u64 now_ns) {
    if (due_ns >= element.filed.due_ns) return;
    remove(element);
    element.filed = {due_ns, static_cast<size_t>(std::bit_width(due_ns - now_ns) - 1)};
    Shelf& shelf = shelves_[element.filed.shelf];
    shelf.elements.push_back(element);
    shelf.earliest_ns = std::min(shelf.earliest_ns, due_ns);
    earliest_ns_ = std::min(earliest_ns_, due_ns);
  }

  void remove(T& element) {
    shelves_[element.filed.shelf].elements.remove(element);
    element.filed = {};
  }

  // It may be that of an element which has since been removed.
  u64 earliest_ns() const { return earliest_ns_; }

  // Removes each element that is due, and passes it to take().
  template <typename Take>
  void take_due(u64 now_ns, Take take) {
    if (now_ns < earliest_ns_) return;
    for (Shelf& shelf : shelves_) {
      if (now_ns < shelf.earliest_ns) continue;
      shelf.earliest_ns = never;
      for (size_t left = shelf.elements.size(); left > 0; --left) {
        T& element = *shelf.elements.front();
        const u64 due_ns = element.filed.due_ns;
        remove(element);
        due_ns <= now_ns ? take(element) : add(element, due_ns, now_ns);
      }
    }
    earliest_ns_ = std::ranges::min_element(shelves_, {}, &Shelf::earliest_ns)->earliest_ns;
  }

 private:
  struct Shelf {
    List<T, &T::in_deadlines> elements;
    u64 earliest_ns = never;
  };

  std::array<Shelf, 64> shelves_;
  u64 earliest_ns_ = never;
};

}  // namespace farseal::kernel
