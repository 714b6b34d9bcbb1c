#pragma once

#include <infiniband/verbs.h>

#include "fabric/channel.h"

namespace farseal::verbs {

// A transfer on its way through a queue pair.
struct Request {
  fabric::Transfer transfer;
  u64 serial = 0;         // its place in the channel's order, and its work requests' id
  u8* staging = nullptr;  // registered room for a plain transfer's bytes, or an offloaded one's trailer
  ibv_sge bytes{};        // of a plain transfer: its own memory if that is registered, or else `staging`
  bool fenced = false;    // it waits for the READs before it

  // Without batching, a configure leaves ahead of its transfer, which waits for its completion.
  enum class Configure : u8 { with_transfer, unsent, sent, done };
  Configure configure = Configure::with_transfer;

  bool is_copied() const {
    return transfer.key == nullptr && bytes.addr != reinterpret_cast<u64>(transfer.local);
  }
  bool awaits_configure() const { return configure == Configure::unsent || configure == Configure::sent; }
};

}  // namespace farseal::verbs
