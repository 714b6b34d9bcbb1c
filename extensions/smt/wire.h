// Where a transport puts its packets.
#pragma once

#include <netinet/in.h>

#include "extensions/smt/packet.h"

namespace farseal::smt {

union Address {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

class Wire {
 public:
  // The packet may be lost.
  virtual void send(const Address& to, const Header& header, std::span<const u8> payload) = 0;

 protected:
  ~Wire() = default;
};

}  // namespace farseal::smt
