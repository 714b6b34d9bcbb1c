// What a network provider gives the cluster: connections that move bytes to and from one memory node.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/posix/socket.h"
#include "crypto/page_key.h"
#include "fabric/queue_pair.h"
#include "fabric/wire/messages.h"

namespace farseal::fabric {

// A place in one of a node's grants or chunks.
struct Remote {
  u64 address = 0;
  u32 key = 0;

  Remote at(u64 offset) const { return {address + offset, key}; }
};

struct Transfer {
  u64 id = 0;
  bool reading = true;
  u8* local = nullptr;  // any memory, which stays valid until the transfer is done or the channel abandoned
  u32 length = 0;       // on the wire: from 1 to sealed_bytes
  Remote remote;

  // With a key, `local` is a page of plaintext, which the channel seals or opens.
  const secure::PageKey* key = nullptr;
  u32 key_number = 0;
  secure::Tweak tweak{};
  Techniques techniques{};  // for a NIC. Only a benchmark turns pooling off, which makes start() allocate
};

// One thread uses it at a time, perhaps in a signal handler, so no call but the destructor may allocate,
// block or throw. Transfers run and finish in order. After any failure it is broken for good, and finishes no
// more: the cluster repeats what was outstanding on another.
class Channel {
 public:
  static constexpr size_t depth = 64;  // the caller keeps to it

  struct Done {
    u64 id;
    bool intact = true;  // false for a read whose page failed its check
    u64 digest = 0;      // for a write with a key, of the sealed bytes, unless a NIC made them
  };

  virtual ~Channel() = default;

  // Whether transfers may carry such a key.
  virtual bool offloads(secure::Cipher /*cipher*/) const { return false; }
  // Whether sending costs so much that a transfer should wait for company while others are in flight.
  virtual bool likes_batches() const { return false; }

  // Room for a sealed page that the next transfer, if it has no key, can use as `local` to spare a copy. Null
  // if the channel has none. A read's bytes stay there until the first start() after it is done.
  virtual u8* room_for_next() { return nullptr; }

  // Nothing need leave before flush(), which rings one doorbell.
  virtual void start(const Transfer& transfer) = 0;
  virtual void flush() = 0;
  virtual std::optional<Done> poll() = 0;

  // One that becomes readable when there is something to poll, or -1.
  virtual int descriptor() const { return -1; }
  // Why it is broken, as a literal clause, or null.
  virtual const char* fault() const = 0;
  // Once this returns, nothing touches the memory of the outstanding transfers. Only destruction follows.
  virtual void abandon() {}
};

struct Dial {
  posix::SocketAddress address;  // of the node's control connection
  wire::Ticket ticket;
  wire::Block answer;  // that the node must give
  posix::Deadline deadline;
  // On rdma://, gives room for one sealed page. Call it once the node has answered, and within connect().
  std::function<Remote()> scratch{};
  // On rdma://, gives a new ticket for the same channel, whose connection replaces this one's. Call it within
  // connect().
  std::function<Dial()> redial{};
};

// A provider's state for one compute node. It outlives its channels. Calls come from many threads, and throw.
class Transport {
 public:
  struct Settings {
    std::span<u8> local_memory;  // where the pages of transfers with a key lie, and others need no copy
    bool offload = false;        // whether any transfer will have an XTS key
    std::string nic_keys;        // the file for a NIC that takes only wrapped keys, or empty
    // So many bytes at the end of `local_memory` are only for pages with a key, so only offload pins them.
    size_t keyed_only_bytes = 0;
  };

  // What differs between fabrics, for the code that uses any of them.
  struct Capabilities {
    bool allocates_by_chains;   // the node's RNIC hands out and frees chunks, on the management channels
    bool binds_per_connection;  // a chunk's key must be asked for on each new connection
  };

  virtual ~Transport() = default;

  virtual Capabilities capabilities() const = 0;
  virtual std::unique_ptr<Channel> connect(const Dial& dial) = 0;

  // A key is loaded before any transfer uses it, perhaps before any channel exists, and stays where it is
  // until it is dropped. No transfer uses it by then.
  virtual void load_key(u32 /*number*/, const secure::PageKey& /*key*/) {}
  virtual void drop_key(u32 /*number*/) {}
};

std::unique_ptr<Transport> make_tcp_transport();
std::unique_ptr<Transport> make_verbs_transport(const Transport::Settings& settings);

inline std::unique_ptr<Transport> make_transport(wire::Fabric fabric, const Transport::Settings& settings) {
  return fabric == wire::Fabric::tcp ? make_tcp_transport() : make_verbs_transport(settings);
}

}  // namespace farseal::fabric
