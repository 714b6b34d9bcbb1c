// The pages that one thread missed last. A second miss on one of them means that the page was evicted before
// the thread could finish the instruction that wanted it, or soon after.
#pragma once

#include <algorithm>
#include <array>

#include "dilos/host.h"

namespace farseal::dilos {

class RecentMisses {
 public:
  static constexpr size_t most_pages = 6;  // that one instruction can need

  // Notes a miss, and says whether the page was among the recent ones already.
  bool is_repeat(PageNumber page) {
    if (std::ranges::find(pages_, page) != pages_.end()) return true;
    pages_[noted_++ % most_pages] = page;
    return false;
  }

 private:
  std::array<PageNumber, most_pages> pages_{};
  size_t noted_ = 0;
};

}  // namespace farseal::dilos
