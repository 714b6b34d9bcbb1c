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
  // `cancel` is a descriptor that ends every wait once it is readable, or -1. A time of `forever` has no end.
  explicit Deadline(u64 from_now_ns, int cancel = -1);

  // Returns once poll() would report one of `events`, or an error, on the descriptor.
  void wait_for(int descriptor, short events) const;
  int left_ms() const;  // as poll() takes it
  // Ends after half the time that is left, and is cancelled with this one.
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
  std::string host() const;  // in numbers
};

// Never empty.
std::vector<SocketAddress> resolve(const std::string& host, u16 port);

// These sockets are non-blocking, and send without delay.
Descriptor connect_tcp(const SocketAddress& address, const Deadline& deadline);
// The same in two halves, between which the socket must become writable.
Descriptor start_connecting(const SocketAddress& address);
void finish_connecting(int socket);
Descriptor listen_tcp(const SocketAddress& address);
Descriptor accept_tcp(int listener);  // holds -1 if that failed

// Makes the connection fail once the peer's kernel has been silent for that long.
void keep_alive(int socket, u64 silence_ns);

void send_all(int socket, std::span<const u8> bytes, const Deadline& deadline);
void receive_exactly(int socket, std::span<u8> bytes, const Deadline& deadline);

}  // namespace farseal::posix
