// /proc/1, where the program sees itself and its threads, and the files on the cores that they run on.
#pragma once

namespace farseal::kernel {

void provide_process_files();
void provide_processor_files();

}  // namespace farseal::kernel
