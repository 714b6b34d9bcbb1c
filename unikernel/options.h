// The kernel's command line, which docs/images.md describes.
#pragma once

#include "launch/options.h"
#include "unikernel/net/node_session.h"

namespace farseal::kernel {

struct Options {
  // A launcher gives only these five.
  u64 cpus = 0;  // all of them
  Addressing addressing;
  u16 listen_port = 7000;
  bool outbound = true;
  bool announce = false;

  NodeSettings node;
  launch::Options paging{launch::iso};
};

// Returns what is wrong with it, or nothing. The message never holds the credential.
Text parse_options(std::span<char> line, Options& options);

}  // namespace farseal::kernel
