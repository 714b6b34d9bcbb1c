// Blocking TCP with deadlines, for set-up and control. Every call throws on failure.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::posix {

class Deadline {
 public:
  // `cancel` is a descriptor that ends every wait once it is readable, or -1. A deadline of `forever` never
  // expires.
  explicit Deadline(u64 from_now_ns, int cancel = -1);

  // Returns once poll() would report one of `events`, or an error, on the descriptor.
  void wait_for(int descriptor, short events) const;
  // For a loop that waits for something with no descriptor: sleeps that long, and throws as wait_for() does.
  void pause(u64 sleep_ns) const;
  int left_ms() const;  // a timeout for poll(): -1 if the deadline never expires
  // Returns a deadline that expires after half of the remaining time, and has the same `cancel` descriptor.
  Deadline first_half() const;

 private:
  u64 at_ns_;
  int cancel_;
};

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  static SocketAddress of_this_end(int socket);
  static SocketAddress of_peer(int socket);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  bool is_loopback() const;
  u16 port() const;
  std::string host() const;  // the numeric address, not a name
};

// Returns at least one address.
std::vector<SocketAddress> resolve(const std::string& host, u16 port);

// The five functions below work with non-blocking sockets that have TCP_NODELAY set.
Descriptor connect_tcp(const SocketAddress& address, const Deadline& deadline);
// connect_tcp() in two steps. The caller must wait for the socket to become writable between them.
Descriptor start_connecting(const SocketAddress& address);
void finish_connecting(int socket);
Descriptor listen_tcp(const SocketAddress& address);
Descriptor accept_tcp(int listener);  // does not throw: the result holds -1 on failure

// Makes the connection fail once the peer's kernel has been silent for `silence_ns`.
void keep_alive(int socket, u64 silence_ns);

void send_all(int socket, std::span<const u8> bytes, const Deadline& deadline);
void receive_exactly(int socket, std::span<u8> bytes, const Deadline& deadline);

}  // namespace farseal::posix
