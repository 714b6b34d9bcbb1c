// System calls for the fault path. They touch no thread-local storage, errno included, and never throw.
#pragma once

#include <poll.h>

#include "base/bytes.h"

namespace farseal::posix {

// These two never wait. They return the number of bytes moved, or -errno.
i64 send_now(int socket, std::span<const u8> bytes);
i64 receive_now(int socket, std::span<u8> bytes);

void raise_event(int event);

// Lets other threads have the core.
void yield_core();
// The same, for at most that long, which is under a second, or until one of the descriptors is ready.
void rest_until_ready(std::span<pollfd> watched, u64 longest_ns);

// Zeroed memory, or null if there is none.
void* try_map(size_t bytes);
void unmap(void* memory, size_t bytes);

}  // namespace farseal::posix
