// One end of a TCP socket's connection, with another machine or with this one.
#pragma once

#include "unikernel/net/connection.h"
#include "unikernel/net/socket.h"

namespace farseal::kernel {

// All of it needs the kernel lock. All but give() and take() need the network's too; those two must be called
// without it, since a wait for the program's page may itself need the network.
class TcpStream : public OnHeap {
 public:
  struct State {
    bool is_opening = false;
    bool was_open = false;
    bool is_closed = false;
    bool peer_has_finished = false;
    int error = 0;
    size_t received = 0;
    u64 ever_received = 0;
    size_t room = 0;
    size_t capacity = 0;
  };

  TcpStream(const IpEndpoint& own, const IpEndpoint& peers) : local(own), remote(peers) {}
  virtual ~TcpStream() = default;

  virtual State state() const = 0;
  // Gives so many of the received bytes, or fewer if RAM is short, and keeps them. Returns 0 or -errno.
  virtual i64 give(Transfer& transfer, size_t bytes) = 0;
  virtual void consume(size_t bytes) = 0;
  // Sends at most so many, for which there was room. Returns 0 or -errno.
  virtual i64 take(Transfer& transfer, size_t bytes) = 0;
  // No more will be sent.
  virtual void finish() = 0;
  // The last call before it is deleted.
  virtual void abandon(bool reset) = 0;

  virtual void adopt(Observer& owner) = 0;
  virtual void tune(const SocketOptions& options) = 0;
  // Empty if the socket's options decide.
  virtual std::optional<int> fixed_buffer_bytes() const { return std::nullopt; }
  virtual size_t unacknowledged() const { return 0; }

  const IpEndpoint local;
  const IpEndpoint remote;
};

// Null if the kernel's RAM is short; the connection is then reset.
TcpStream* stream_over(Connection& connection);

}  // namespace farseal::kernel
