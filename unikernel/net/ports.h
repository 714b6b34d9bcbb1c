// Who has which port. All of this needs the network's lock.
#pragma once

#include "unikernel/net/addresses.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

enum class Protocol : u8 { tcp, udp };

// Its owner releases it.
class PortClaim {
 public:
  // Port 0 asks for any. False if it is in use, or all are.
  bool take(Protocol protocol, Endpoint wanted);
  void release();
  static bool is_free(Protocol protocol, Endpoint endpoint);

  bool is_held() const { return link.is_listed; }
  Endpoint endpoint() const { return endpoint_; }

  Link<PortClaim> link;

 private:
  Protocol protocol_ = Protocol::tcp;
  Endpoint endpoint_;
};

}  // namespace farseal::kernel
