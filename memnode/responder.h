// What a fabric gives the memory node: a way for each session to reach its own grants and nothing else.
#pragma once

#include <functional>
#include <memory>

#include "fabric/channel.h"

namespace farseal::memnode {

// Once it is destroyed, nothing that came over it touches memory.
class DataConnection {
 public:
  virtual ~DataConnection() = default;
};

// One session's view of the pool. It is destroyed after its connections, and its memory is then unreachable.
class Domain {
 public:
  virtual ~Domain() = default;
  // `memory` is whole pages. Throws if the fabric can take no more.
  virtual fabric::Remote expose(std::span<u8> memory) = 0;
};

class Gate {
 public:
  // Makes a connection, which gives the tenant `answer`. It may return null, or throw.
  using Accept = std::function<std::unique_ptr<DataConnection>(Domain& domain, const wire::Block& answer)>;

  // If the ticket is good, and is that of a session on `fabric`, calls `accept` with that session's domain
  // and keeps the connection. True if it did. Never throws.
  virtual bool admit(const wire::Ticket& ticket, wire::Fabric fabric, const Accept& accept) = 0;

 protected:
  ~Gate() = default;
};

// Listens for RDMA connections on a thread of its own, and takes them to the gate. It outlives its domains.
class VerbsResponder {
 public:
  // Throws if there is no RDMA device at that address, or the port is taken.
  static std::unique_ptr<VerbsResponder> listen(const posix::SocketAddress& address, Gate& gate);

  virtual ~VerbsResponder() = default;
  // On the device that has `local_address`, which is our end of the session's control connection. Throws.
  virtual std::unique_ptr<Domain> open_domain(const posix::SocketAddress& local_address) = 0;
};

}  // namespace farseal::memnode
