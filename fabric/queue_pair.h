// The verbs-shaped interface between the secure path and any link to a memory node.
#pragma once

#include <array>
#include <optional>

#include "base/bytes.h"

namespace farseal::fabric {

enum class Opcode : u8 {
  read = 1,
  write,
  configure,     // points `context` at `key` and `tweak`
  load_key,      // reads `length` key bytes at `local` into `key`
  load_gcm_key,  // the same for AES-GCM, which not every NIC can offload
  drop_key,
  create_context,  // makes `context` anew, as a design without a pool would for each transfer
  release,         // the extent at `remote` is no longer needed; only for a link that takes extents back
};

// A crypto context is the NIC's record of a key and a tweak. A read or write that names one moves one page
// in format 1: plaintext at `local`, sealed at `remote`.
using ContextId = u16;
inline constexpr ContextId no_context = 0xffff;

// Where a link keeps several copies of a page, each has a bit.
using CopySet = u8;

// The paper's three ways to make offload cheap. They are switches only so that each one's worth can be
// measured.
struct Techniques {
  bool batching = true;    // else the data request waits for its configure's completion
  bool unsignaled = true;  // else the configure completes too
  bool pooling = true;     // else each transfer first has the RNIC create its context
};

struct WorkRequest {
  u64 id = 0;
  Opcode opcode = Opcode::read;
  bool signaled = true;  // an unsignaled request completes only if it fails
  ContextId context = no_context;
  u32 key = 0;
  u64 length = 0;  // on the wire
  u64 local = 0;   // a DmaBuffer's address
  u64 remote = 0;
  std::array<u64, 2> tweak{};
  CopySet bad_copies = 0;   // for a read: those that have failed this page's check
  Techniques techniques{};  // for a configure, on a link that offloads in hardware
};

enum class Status : u8 {
  success,
  bad_request,
  local_access_error,
  remote_access_error,
  flushed,       // an earlier request failed, and the queue pair is in error for good
  no_room,       // no node can take the page
  no_copy,       // no node that has it answers
  no_good_copy,  // the same, apart from those in `bad_copies`
};

// Whether the nodes are to blame, and not the request or the queue pair.
constexpr bool is_nodes_failure(Status status) { return status >= Status::no_room; }

constexpr const char* describe(Status status) {
  switch (status) {
    case Status::success:
      return "success";
    case Status::bad_request:
      return "the RNIC refused the request";
    case Status::local_access_error:
      return "local access error";
    case Status::remote_access_error:
      return "remote access error";
    case Status::flushed:
      return "flushed after an earlier error";
    case Status::no_room:
      return "no room";
    case Status::no_copy:
    case Status::no_good_copy:
      return "no good copy is left";
  }
  return "unknown status";
}

struct Completion {
  u64 id;
  Status status;
  CopySet copy = 0;  // the one that a read came from, if the link can be asked for another
};

// Requests run and complete in the order posted, though a read that outlives its connection may see a later
// write. A transfer lies within one slot. One thread uses a queue pair at a time.
class QueuePair {
 public:
  // Posts the whole chain under one doorbell, or none of it if there is no room. A request holds its room
  // until its own completion, or a later one, has been polled.
  [[nodiscard]] virtual bool post(std::span<const WorkRequest> chain) = 0;
  virtual std::optional<Completion> poll() = 0;
  // While earlier requests are in flight, a link may hold new ones for a batch until this call or a poll.
  virtual void flush() {}
  // After a poll that found nothing: one that is readable before the next can find anything, or -1.
  virtual int descriptor() { return -1; }
  // After a failed completion: a sentence that names the nodes and the cause, if the link has one.
  virtual const char* failure() const { return nullptr; }
  // After a failed completion: whether a node that is out of reach may still have the page.
  virtual bool failure_may_pass() const { return false; }

  // Takes one of the NIC's bounded crypto contexts for this queue pair.
  virtual std::optional<ContextId> create_context() = 0;
  // As on mlx5, a read of a bad page completes with success and leaves bad plaintext behind. Ask here after
  // its completion; asking clears the record.
  [[nodiscard]] virtual bool context_saw_intact_page(ContextId context) = 0;

 protected:
  ~QueuePair() = default;
};

// A connection to one memory node, or to several that act as one.
class Link {
 public:
  // Null if the NIC has no more, or none that deep.
  virtual QueuePair* create_queue_pair(size_t work_requests) = 0;
  virtual size_t most_queue_pairs() const { return ~size_t{0}; }
  virtual const char* node_name() const = 0;
  virtual u64 node_bytes() const = 0;
  // If so, it fails a request itself once its nodes have been silent for the timeout.
  virtual bool watches_its_nodes() const { return false; }
  // If so, its nodes are shared, and it holds an extent only from its first use until its release.
  virtual bool takes_extents_back() const { return false; }
  // If so, a transfer that ends in `no_room`, `no_copy` or `no_good_copy` leaves its queue pair working.
  virtual bool fails_transfers_singly() const { return false; }
  // If so, a real NIC behind the link does the cryptography. The link configures that NIC only as it sends
  // the transfer, when the page and its node are known, and then follows the configure's `techniques`.
  virtual bool offloads_in_hardware() const { return false; }
  // A hint that so many new extents are about to be written. It replaces the last one.
  virtual void expect_extents(u64 /*count*/) {}
  // The bytes at that address, if the calling thread can reach them itself. Anybody may change them at any
  // time.
  virtual u8* in_reach(u64 /*remote*/, u64 /*length*/) { return nullptr; }
  // A hint that the calling thread is about to read the slot at this address.
  virtual void expect_read(u64 /*remote*/) {}

 protected:
  ~Link() = default;
};

inline constexpr u32 max_keys = 64;

}  // namespace farseal::fabric
