// Takes changed page-table entries out of every core's TLB.
//
// Only cores that are running a thread are interrupted; the others catch up before they run one. The kernel
// has interrupts off, so a core answers only in spin() or on its way back to the program. A frame that the
// kernel has found in the page table therefore stays put until it next waits for anything.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

void enter_address_space();
void leave_address_space();

// One covers every change made before it. This core's own TLB is flushed at once.
u64 begin_shootdown();
bool shootdown_is_done(u64 shootdown);
void answer_shootdowns();

// Both steps, for changes within the range.
void flush_everywhere(u64 start, u64 end);

}  // namespace farseal::kernel
