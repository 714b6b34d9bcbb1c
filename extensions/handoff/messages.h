// Hand-off protocol 1: what two monitors say over a sealed link. docs/handoff.md has the exchange.
#pragma once

#include "crypto/page_format.h"
#include "fabric/cluster/loan.h"

namespace farseal::handoff {

inline constexpr u64 handoff_version = 1;

// Identifies a region among all of an authority's nodes: the id of the node that made the region, and that
// node's count of regions made.
struct GlobalAddress {
  u64 node;
  u64 number;
};

enum class Purpose : u64 { hand_off = 1, resolve };

// The first message, in every protocol version. A sender gives its hand-offs increasing numbers.
struct Opening {
  u64 version;
  Purpose purpose;
  u64 number;
};

// The answer of a receiver that is ready. `memory_nodes` has its memory nodes' identities, then zeros.
struct Waiting {
  u64 depth;
  wire::TenantName tenant;
  std::array<u64, 64> memory_nodes;
};

enum class Mode : u64 { transfer = 1, read_only_copy };

struct PageKeyBytes {
  u8 length;  // 0 where that epoch has no page
  secure::Cipher cipher;
  std::array<u8, secure::xts256_key_bytes> raw;
};

struct Root {
  Root() = default;
  Root(const Root&) = delete;
  Root& operator=(const Root&) = delete;
  ~Root() { wipe(this, sizeof(*this)); }

  GlobalAddress address{};
  Mode mode{};
  u64 bytes = 0;
  wire::Block tree_key{};
  wire::Block loan_secret{};
  std::array<PageKeyBytes, fabric::max_keys> keys{};
};

// `count` consecutive pages, stored in consecutive slots under one key. Runs are sent in page order.
struct Run {
  u64 page;
  u32 slot;
  u16 count;
  u16 epoch;
};

// The receiver's answer to the manifest: it has borrowed the pages in place, or needs them sent.
enum class Pages : u64 { borrowed = 1, to_be_copied };

struct Commit {
  u64 number;
};

}  // namespace farseal::handoff
