// What TCP's and UDP's sockets share.
#pragma once

#include "unikernel/net/ports.h"
#include "unikernel/net/socket.h"

namespace farseal::kernel {

// Frames arrive without the kernel lock, so a socket finds out what has changed by comparing.
class InternetSocket : public Socket {
 public:
  explicit InternetSocket(int socket_style);
  ~InternetSocket() override;

  i64 bind(const SocketAddress& address) override;
  u32 events() override;
  // Tells the watchers what is new. It needs the network's lock.
  void refresh();

  Link<InternetSocket> link;

 protected:
  struct Reading {
    u32 events;
    u64 arrivals;  // grows when there is more to read
  };

  // These too need that lock.
  virtual Reading look() = 0;
  i64 claim_port(Endpoint wanted);

  // Call when clients can first reach the socket.
  void announce() const;

  static i64 parse(const SocketAddress& address, Endpoint& endpoint);
  // The same for a destination, which must be in reach.
  static i64 parse_remote(const SocketAddress& address, Endpoint& endpoint);
  static SocketAddress spell(Endpoint endpoint);

  PortClaim claim;

 private:
  Reading last_{};
};

// From now on the console gets a line for each port that the program listens on. QEMU accepts a connection
// whether or not the guest will, so a launcher has no other way to tell.
void announce_listeners();

// It needs the kernel lock.
void refresh_internet_sockets();

}  // namespace farseal::kernel
