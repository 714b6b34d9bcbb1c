// Who has which port. All of this needs the network's lock.
#pragma once

#include "unikernel/net/frames.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

class Listener;
class UdpPort;

// Linux's range for the ports that the kernel chooses.
inline constexpr u32 first_spare_port = 32768;
inline constexpr u32 last_spare_port = 60999;

struct Binding {
  bool covers(const IpAddress& address) const;

  Protocol protocol = Protocol::tcp;
  IpEndpoint local;  // the address :: is any of either version, unless only_v6
  bool only_v6 = false;
  bool reuses_address = false;
  bool reuses_port = false;
};

// Its owner releases it.
class PortClaim {
 public:
  // Port 0 asks for any. False if it is in use, or all are.
  bool take(const Binding& wanted);
  bool take(Protocol protocol, Endpoint wanted);
  // Takes a port that may be in use, so that it is not chosen for another.
  void share(const Binding& wanted);
  void release();

  bool is_held() const { return link.is_listed; }
  // Whether another claim forbids this one. Those that reuse an address may be forbidden by a later listener.
  bool has_rival() const;
  // Of an IPv4 claim.
  Endpoint endpoint() const { return {binding.local.address.as_v4(), binding.local.port}; }

  // The claims that have a listener or a UDP port, and take a packet from `remote` to `local`. The best is
  // the most specific; those that reuse a port divide the remote ends among them.
  static PortClaim* best_receiver(Protocol protocol, const IpEndpoint& local, const IpEndpoint& remote);
  template <typename Visit>
  static void for_each_receiver(Protocol protocol, const IpEndpoint& local, const IpEndpoint& remote,
                                Visit visit) {
    for (PortClaim& claim : near(local.port)) {
      if (claim.receives(protocol, local, remote)) visit(claim);
    }
  }

  Binding binding;
  std::optional<IpEndpoint> peer;  // the only one that it hears
  Listener* listener = nullptr;
  UdpPort* udp_port = nullptr;
  Link<PortClaim> link;

 private:
  // Those of that port, among others.
  static List<PortClaim, &PortClaim::link>& near(u16 port);
  bool receives(Protocol protocol, const IpEndpoint& local, const IpEndpoint& remote) const;
};

}  // namespace farseal::kernel
