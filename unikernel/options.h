// The kernel's command line, which docs/images.md describes.
#pragma once

#include "launch/shared_block.h"
#include "unikernel/net/node_session.h"

namespace farseal::kernel {

struct Options {
  // A launcher gives only these four.
  u64 cpus = 0;  // all of them
  Addressing addressing;
  u16 listen_port = 7000;
  bool outbound = true;

  NodeSettings node;
  launch::PagingSettings paging{.local_bytes = 0,  // half of the free RAM
                                .timeout_ns = launch::default_outage_ns,
                                .crypto = {},
                                .cipher = {},
                                .fetch = {},
                                .prefetch = {},
                                .workers = 1,
                                .shed_after_ns = launch::default_shed_after_ns};
};

// Returns what is wrong with it, or nothing. The message never holds the credential.
Text parse_options(std::span<char> line, Options& options);

}  // namespace farseal::kernel
