// /proc/1, where the program sees itself and its threads, and the files on the cores that they run on.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

void provide_process_files();
void provide_processor_files();
// For a thread that has ended, or has taken another id.
void remove_thread_files(u32 thread_id);

}  // namespace farseal::kernel
