// What TCP's and UDP's sockets share, in AF_INET and AF_INET6.
#pragma once

#include "unikernel/net/observer.h"
#include "unikernel/net/ports.h"
#include "unikernel/net/socket.h"

namespace farseal::kernel {

class InternetSocket : public Socket, public Observer {
 public:
  InternetSocket(int socket_domain, int socket_style, int socket_protocol);
  ~InternetSocket() override;

  i64 bind(const SocketAddress& address) override;
  bool has_port() const override { return claim.is_held(); }
  void apply_options() override;
  u32 events() override;
  // Tells the watchers what is new, which it finds out by comparing.
  void refresh() override;

 protected:
  struct Reading {
    u32 events;
    u64 arrivals;  // grows when there is more to read
  };

  // These need the network's lock.
  virtual Reading look() = 0;
  // Takes any port, unless it has one. False if all are in use.
  bool claim_any_port();
  // Reads a destination, which must be in reach of the socket's own address.
  i64 parse_remote(const SocketAddress& address, IpEndpoint& remote) const;
  IpAddress source_towards(const IpAddress& destination) const;

  // Call when clients can first reach the socket.
  void announce() const;
  SocketAddress spell(const IpEndpoint& endpoint) const;

  PortClaim claim;  // its binding holds even while it is not held

 private:
  i64 parse(const SocketAddress& address, IpEndpoint& endpoint) const;

  Reading last_{};
};

// From now on the console gets a line for each port that the program listens on. QEMU accepts a connection
// whether or not the guest will, so a launcher has no other way to tell.
void announce_listeners();

}  // namespace farseal::kernel
