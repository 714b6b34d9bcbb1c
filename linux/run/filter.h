// The seccomp filters: the program's, which hands the supervisor each call that changes its memory, and the
// agent's.
#pragma once

#include <linux/filter.h>

#include <vector>

#include "base/bytes.h"

namespace farseal::run {

// As an unused sixth argument, it takes the agent's advice and moves past the program's filter, which it
// inherits.
inline constexpr u32 agents_mark = 0x46'53'41'47;

inline constexpr u32 every_descriptor = ~0U;

// The event's message for a call that stops only because its process must have an agent first.
inline constexpr u32 confining_call_stop = 2;
std::vector<sock_filter> program_filter(bool forbids_huge_pages);
// Added to that: it stops the calls that read or duplicate one descriptor.
std::vector<sock_filter> pagemap_filter(u32 descriptor);
// The agent keeps its privilege and shares the program's memory, so it may do nothing but evict. Any other
// call stops it, with this as the event's message.
inline constexpr u32 agents_filter_stop = 1;
std::vector<sock_filter> agent_filter();

}  // namespace farseal::run
