// Sends and receives a region's closure: its manifest and its sealed pages. The monitor, not these calls,
// decides who owns the region afterwards. Both calls throw on failure.
#pragma once

#include "extensions/handoff/region.h"
#include "extensions/handoff/sealed_link.h"

namespace farseal::handoff {

inline constexpr std::string_view bad_page = "a page failed its integrity check";

// The region must be read-only. Once its keys have been copied for sending, and even if the call then fails,
// the region seals under a new key and never overwrites a slot that it has lent.
void send_closure(Region& region, SealedLink& link, Mode mode, bool may_lend);

// The region must be in the waiting state, and stays in it. After a failure the region must be discarded.
Mode receive_closure(Region& region, SealedLink& link);

}  // namespace farseal::handoff
