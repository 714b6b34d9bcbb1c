// The kernel's command line, which docs/images.md describes.
#pragma once

#include "fabric/wire/messages.h"
#include "launch/options.h"
#include "unikernel/net/addresses.h"
#include "unikernel/net/mac.h"

namespace farseal::kernel {

struct Options {
  // A launcher gives only these five.
  u64 cpus = 0;  // all of them
  Addressing addressing;
  u16 listen_port = 7000;
  bool outbound = true;
  bool announce = false;

  std::optional<Mac> mac;
  wire::TenantName tenant{};
  wire::Block secret{};
  // The text of `memnode`, which `paging` borrows, since the command line is wiped once it has been read.
  BoundedText<(fabric::max_nodes + 1) * sizeof("rdma://255.255.255.255:65535")> nodes;
  launch::Options paging{launch::iso};
};

// Returns what is wrong with it, or nothing. The message never holds the credential.
Text parse_options(std::span<char> line, Options& options);

}  // namespace farseal::kernel
