// What a fabric gives the memory node: a way for each session to reach its own grants and chunks, and nothing
// else.
#pragma once

#include <functional>
#include <memory>

#include "fabric/channel.h"
#include "fabric/wire/chunk_messages.h"

namespace farseal::memnode {

// Once it is destroyed, nothing that came over it touches memory.
class DataConnection {
 public:
  virtual ~DataConnection() = default;
};

struct Tenure;

// A session's right to one chunk.
struct Lease {
  wire::Handle handle;
  u64 address;  // in the pool
  u64 bytes;
  bool writable;
};

// Puts windows on a session's chunks for the node's CPU.
class Binder {
 public:
  // Gives channel 0's key if all the windows are now bound, or else 0.
  virtual u32 admit(const Lease& lease) = 0;
  // Binds that window if it must. Throws.
  virtual u32 key_for(const Lease& lease, u32 channel) = 0;
  // Once this returns, nothing touches the chunk through the session's windows.
  virtual void revoke(wire::Handle handle) = 0;
  // True if a chain had allocated that chunk to the session. Only the CPU can free it from now on.
  virtual bool take_from_chains(wire::Handle /*handle*/) { return false; }

 protected:
  ~Binder() = default;
};

// One session's view of the pool. It is destroyed after its connections, and its memory is then unreachable.
class Domain {
 public:
  virtual ~Domain() = default;
  // `memory` is whole pages. Throws if the fabric can take no more.
  virtual fabric::Remote expose(std::span<u8> memory) = 0;
  // Whether chains of the software RNIC hand out its chunks, with windows that the shelf has made ready.
  virtual bool has_chains() const = 0;
  // Once, while it has no connections. Throws if the fabric has no windows. The tenure is for the chains.
  virtual Binder& open_chunks(Tenure* tenure) = 0;
};

class Gate {
 public:
  // Makes a connection, which gives the tenant `answer`. It may return null, or throw.
  using Accept = std::function<std::unique_ptr<DataConnection>(Domain& domain, const wire::Block& answer)>;

  // If the ticket is good, and is that of a session on `fabric`, calls `accept` with that session's domain
  // and keeps the connection. True if it did. Never throws. `host` is the peer's, for the log.
  virtual bool admit(const wire::Ticket& ticket, wire::Fabric fabric, const std::string& host,
                     const Accept& accept) = 0;

 protected:
  ~Gate() = default;
};

// Listens for RDMA connections on a thread of its own, and takes them to the gate. It outlives its domains.
class VerbsResponder {
 public:
  // Registers the pool with the address's device, or for a wildcard with every device, which takes long and
  // pins the pool's pages. Throws if none of it can be pinned, there is no RDMA device at that address, or
  // the port is taken.
  static std::unique_ptr<VerbsResponder> listen(const posix::SocketAddress& address, std::span<u8> pool,
                                                Gate& gate);

  virtual ~VerbsResponder() = default;
  // On the device that has `local_address`, which is our end of the session's control connection. Throws.
  virtual std::unique_ptr<Domain> open_domain(const posix::SocketAddress& local_address) = 0;
};

}  // namespace farseal::memnode
