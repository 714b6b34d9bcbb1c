// The text of the longer files in /proc/1, as proc(5) gives it. All CPU time counts as the user's, memory is
// resident if it is local, and swapped if it is far.
#pragma once

#include "unikernel/process/thread.h"

namespace farseal::kernel {

void write_process_stat(Buffer& out, const Thread& first);
void write_thread_stat(Buffer& out, const Thread& thread);
void write_thread_status(Buffer& out, const Thread& thread);
void write_memory_use(Buffer& out);
void write_maps(Buffer& out);
void write_limits(Buffer& out);

}  // namespace farseal::kernel
