// Starting, interrupting and stopping the other cores.
#pragma once

#include "unikernel/machine/cpu.h"
#include "unikernel/machine/multiboot.h"

namespace farseal::kernel {

// Up to `wanted` cores in all, or every one for 0. They wait for release_other_cores().
void start_other_cores(const BootFacts& facts, size_t wanted);
void release_other_cores(void (*main)());

extern size_t started_cores;
inline size_t core_count() { return started_cores; }
inline u64 all_cores() { return ~u64{0} >> (64 - core_count()); }

// Makes a core leave the program, or its halt, and look for work.
void kick_core(size_t index);
// For good, whatever locks they hold.
void stop_other_cores();
bool cores_are_stopping();

}  // namespace farseal::kernel
