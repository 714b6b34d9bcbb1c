// The standard streams: the launcher's own or, without one, the serial console.
#pragma once

#include "unikernel/files/file.h"

namespace farseal::kernel {

// Opens descriptors 0, 1 and 2.
void open_standard_streams();

// Whether the launcher has finished a call. This one needs no lock.
bool streams_have_news();
void refresh_streams();

Ref<File> open_console();
void poll_console();

// Enough for isatty(): an ordinary line-buffered terminal, whose settings cannot be changed.
i64 control_terminal(u32 request, u64 address);

}  // namespace farseal::kernel
