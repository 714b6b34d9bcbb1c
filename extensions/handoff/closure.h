// A region's closure: its manifest and its sealed pages. This moves one, and the monitor
// decides whose the region then is. Both calls throw on failure.
#pragma once

#include "extensions/handoff/region.h"
#include "extensions/handoff/sealed_link.h"

namespace farseal::handoff {

inline constexpr std::string_view bad_page = "a page failed its integrity check";

// The region is read-only. Whatever the outcome, it seals under a new key from now on, and overwrites nothing
// that it has lent.
void send_closure(Region& region, SealedLink& link, Mode mode, bool may_lend);

// The region is waiting, and still is afterwards. After a failure it is of no more use.
Mode receive_closure(Region& region, SealedLink& link);

}  // namespace farseal::handoff
