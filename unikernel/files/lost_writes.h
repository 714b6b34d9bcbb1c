// The guest's own files end with it. These keep that from happening in silence.
#pragma once

#include "unikernel/files/paths.h"

namespace farseal::kernel {

// For a call that is about to change, move or remove what the walk has found. Returns -EROFS for anything
// that came by --file, and says why the first time; otherwise 0.
i64 check_changeable(const Walk& walk);

// Before the program starts: tells the files that are there now from those that it will make.
void note_provided_files();
// Names the files that the program has made or written, unless they are where nobody expects them to last.
void report_vanishing_files();

}  // namespace farseal::kernel
