// mlock(): the pages of a locked mapping are never evicted. They count towards the cap like any other.
#pragma once

#include "dilos/host.h"
#include "unikernel/memory/region_list.h"

namespace farseal::kernel {

// Half of the cap, so that the other pages always have room to come and go.
u64 lockable_bytes();
// For a cap that is about to shrink. False if too much is locked for it. It needs the kernel lock.
bool reserve_smaller_cap(u64 local_bytes);
void finish_moving_cap();

// For the pager, which holds the mappings' lock.
bool is_page_locked(dilos::PageNumber page);

// The rest need the kernel lock. Ranges are whole pages.

// What mlockall() has asked for the mappings that are yet to be made.
Locking& locking_of_new_mappings();
// Whether RLIMIT_MEMLOCK has room for so many more bytes.
bool may_lock_more(u64 bytes);
// The same for a new mapping. If mlockall() is why there is none, the kernel says so once: the program will
// only see an allocation fail.
bool may_map_locked(u64 bytes);
// False for a file of the host's, whose pages are dropped whenever they may be stale.
bool can_be_locked(const Region& region);
// What is mapped there and not locked.
u64 unlocked_bytes_in(u64 start, u64 end);
// Brings the pages in as a program's reads or writes would, and may wait for them. False if it met one that
// cannot be touched in that way.
bool populate(u64 start, u64 end, bool writing);
// The same for the mappings there that are locked at once, each in the way that it can be used.
bool populate_locked(u64 start, u64 end);

}  // namespace farseal::kernel
