#pragma once

#include <string>

#include "fabric/wire/messages.h"

namespace farseal::fabric {

struct NodeAddress {
  wire::Fabric fabric = wire::Fabric::tcp;
  std::string host;
  u16 port = 0;

  // From tcp://HOST:PORT or rdma://HOST:PORT, with an IPv6 address in brackets. Throws.
  static NodeAddress parse(std::string_view url);
  std::string url() const;

  bool operator==(const NodeAddress&) const = default;
};

}  // namespace farseal::fabric
