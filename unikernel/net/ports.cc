#include "unikernel/net/ports.h"

#include "unikernel/machine/cpu.h"
#include "unikernel/net/connection.h"

namespace farseal::kernel {
namespace {

// Linux's range.
constexpr u32 first_spare_port = 32768;
constexpr u32 spare_ports = 61000 - first_spare_port;

constinit List<PortClaim> claims;
u32 last_tcp_choice;

}  // namespace

bool PortClaim::is_free(Protocol protocol, Endpoint endpoint) {
  return claims.find([&](const PortClaim& other) {
    const Endpoint theirs = other.endpoint_;
    return other.protocol_ == protocol && theirs.port == endpoint.port &&
           (theirs.address == endpoint.address || theirs.address == 0 || endpoint.address == 0);
  }) == nullptr;
}

bool PortClaim::take(Protocol protocol, Endpoint wanted) {
  protocol_ = protocol;
  endpoint_ = wanted;
  bool found = wanted.port != 0 && is_free(protocol, endpoint_);
  // UDP's are hard to guess, for the sake of DNS. TCP's go round, since a peer may remember a recent one.
  u32 random = random_word() % spare_ports;
  if (last_tcp_choice == 0) last_tcp_choice = random;
  u32& choice = protocol == Protocol::tcp ? last_tcp_choice : random;
  for (u32 tries = 0; wanted.port == 0 && !found && tries < spare_ports; ++tries) {
    endpoint_.port = first_spare_port + ++choice % spare_ports;
    found =
        is_free(protocol, endpoint_) && (protocol == Protocol::udp || !Connection::uses_port(endpoint_.port));
  }
  if (found) claims.push_back(*this);
  if (!found) endpoint_ = {};
  return found;
}

void PortClaim::release() { claims.remove(*this); }

}  // namespace farseal::kernel
