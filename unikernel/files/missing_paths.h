// Tells the launcher what the program has looked for in vain.
#pragma once

#include "unikernel/files/folder.h"

namespace farseal::kernel {

// `rest` is the remainder of a path, whose first name `folder` lacks. It needs the kernel lock.
void note_missing(Folder& folder, std::string_view rest);

}  // namespace farseal::kernel
