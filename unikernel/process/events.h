// What happens outside the program: time passes, packets and input arrive, the launcher passes on a signal.
// Any core may notice. Nothing here changes the mappings, so a scheduler may call it.
#pragma once

#include "unikernel/machine/clock.h"
#include "unikernel/machine/launcher_device.h"

namespace farseal::kernel {

// For each turn of a scheduler. It leaves the work for later if the kernel lock is taken.
void poll_events();
// For a tick or the end of a nap. It waits for the lock, and also looks at what is costly to look at.
void poll_slow_events();
// When there is next something to do without any word from outside.
u64 next_event_ns();

// Stops the kernel if nothing can ever wake a thread.
void check_for_deadlock();

}  // namespace farseal::kernel
