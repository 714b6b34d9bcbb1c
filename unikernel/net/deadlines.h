#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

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
  // The deadline is in the future, or never.
  void set(T& element, u64 due_ns, u64 now_ns) {
    if (due_ns == element.filed.due_ns) return;
    remove(element);
    if (due_ns == never) return;
    element.filed = {due_ns, static_cast<size_t>(std::bit_width(due_ns - now_ns) - 1)};
    Shelf& shelf = shelves_[element.filed.shelf];
    shelf.earliest_ns = shelf.elements.empty() ? due_ns : std::min(shelf.earliest_ns, due_ns);
    shelf.elements.push_back(element);
    occupied_ |= u64{1} << element.filed.shelf;
  }

  void remove(T& element) {
    const size_t index = std::exchange(element.filed, {}).shelf;
    shelves_[index].elements.remove(element);
    if (shelves_[index].elements.empty()) occupied_ &= ~(u64{1} << index);
  }

  // It may be that of an element which has since been removed.
  u64 earliest_ns() const {
    u64 earliest = never;
    for (u64 left = occupied_; left != 0; left &= left - 1)
      earliest = std::min(earliest, shelves_[std::countr_zero(left)].earliest_ns);
    return earliest;
  }

  // Removes each element that is due, and passes it to take().
  template <typename Take>
  void take_due(u64 now_ns, Take take) {
    for (u64 left = occupied_; left != 0; left &= left - 1) {
      Shelf& shelf = shelves_[std::countr_zero(left)];
      if (now_ns < shelf.earliest_ns) continue;
      shelf.earliest_ns = never;
      for (size_t count = shelf.elements.size(); count > 0; --count) {
        T& element = *shelf.elements.front();
        const u64 due_ns = element.filed.due_ns;
        remove(element);
        due_ns <= now_ns ? take(element) : set(element, due_ns, now_ns);
      }
    }
  }

 private:
  struct Shelf {
    List<T, &T::in_deadlines> elements;
    u64 earliest_ns = 0;
  };

  std::array<Shelf, 64> shelves_;
  u64 occupied_ = 0;  // a bit for each shelf
};

}  // namespace farseal::kernel
