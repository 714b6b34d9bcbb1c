// Hand-off protocol 1: what two monitors say over a sealed link. docs/handoff.md has the exchange.
#pragma once

#include "crypto/page_format.h"
#include "fabric/cluster/loan.h"

namespace farseal::handoff {

inline constexpr u64 handoff_version = 1;

// Unique among all the regions of an authority's nodes: the id of the node that made it, and that node's
// count.
struct GlobalAddress {
  u64 node;
  u64 number;
};

enum class Purpose : u64 { hand_off = 1, resolve };

// Every version starts with this. A sender numbers its hand-offs upwards.
struct Opening {
  u64 version;
  Purpose purpose;
  u64 number;
};

// A receiver that is waiting. Memory nodes are named by their identities, with zeros after them.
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

// So many neighbouring pages in as many neighbouring slots. The runs are in the order of their pages.
struct Run {
  u64 page;
  u32 slot;
  u16 count;
  u16 epoch;
};

// What the receiver wants once it has the root.
enum class Pages : u64 { borrowed = 1, to_be_copied };

struct Commit {
  u64 number;
};

}  // namespace farseal::handoff
