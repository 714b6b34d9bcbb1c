// The hosted code's descriptors: events and TCP sockets. They have nothing to do with the program's.
#pragma once

#include <atomic>

#include "unikernel/net/connection.h"

namespace farseal::kernel {

struct HostedDescriptor {
  std::atomic<bool> is_open;
  std::atomic<bool> is_raised;  // of an event
  bool awaits_answer;           // of a socket: it has sent something since it last received
  u32 unannounced_bytes;        // of a socket: room that has been made since it last transmitted
  u32 least_bytes;              // of a socket: it is not readable with fewer
  Connection* connection;       // null for an event
};

// On a fiber.
int open_descriptor();
// Any core may use one that is open.
HostedDescriptor& hosted_descriptor(int number);

}  // namespace farseal::kernel
