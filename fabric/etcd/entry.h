// What a pool keeps in etcd. docs/pools.md describes it for other tools.
#pragma once

#include "fabric/etcd/pool.h"

namespace farseal::pool {

// A node's key is this prefix followed by the node's URL.
inline std::string key_prefix(const std::string& pool_name) {
  return "/farseal/pools/" + pool_name + "/nodes/";
}

std::string to_entry(const Listing& listing);
// Returns nullopt if the entry is too large, malformed or of another format.
std::optional<Listing> from_entry(const std::string& entry);

}  // namespace farseal::pool
