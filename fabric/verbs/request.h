#pragma once

#include "fabric/channel.h"

namespace farseal::verbs {

// A transfer on its way through a queue pair.
struct Request {
  fabric::Transfer transfer;
  u64 serial = 0;         // its place in the channel's order, and its work requests' id
  u8* staging = nullptr;  // registered room for a plain transfer's bytes, or an offloaded one's trailer
  bool fenced = false;    // it waits for the READs before it
};

}  // namespace farseal::verbs
