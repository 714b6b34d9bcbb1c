// A tenant's chunks on one memory node.
#pragma once

#include <unordered_set>

#include "fabric/cluster/choices.h"
#include "fabric/cluster/session.h"

namespace farseal::fabric {

// Calls block and throw, as the session's do. After that, the session must be resumed and open() called
// again.
class Allocator {
 public:
  struct Supply {
    std::vector<wire::Chunk> chunks;
    wire::Shortage shortage = wire::Shortage::none;  // why there are fewer than were asked for
  };

  Allocator(Session& session, const wire::Open& terms, Allocation allocation,
            Transport::Capabilities transport)
      : session_(session),
        terms_(terms),
        uses_chains_(allocation == Allocation::onesided && transport.allocates_by_chains) {}

  // After each connect(), before any data connection. False if the node has no chunks.
  [[nodiscard]] bool open(const posix::Deadline& deadline);
  // After a broken call the node may hold chunks that we know nothing of. Each step frees some of them.
  bool is_in_doubt() const { return survey_.has_value(); }
  void settle_some(const posix::Deadline& deadline);

  Supply allocate(u64 count, const posix::Deadline& deadline);
  // They are no longer ours even if it throws.
  void free(std::span<const wire::Handle> handles, const posix::Deadline& deadline);
  // settle_some() then frees them.
  void disown(std::span<const wire::Handle> handles);
  // For a chunk whose key is 0: the key on that channel's present connection.
  u32 bind(wire::Handle handle, u32 channel, const posix::Deadline& deadline);
  bool holds(wire::Handle handle) const { return held_.contains(handle); }

  // A refused offer shows when it is claimed.
  void offer(std::span<const wire::Offer> offers, const posix::Deadline& deadline);
  // A handle is 0 where the node refused.
  std::vector<wire::Chunk> claim(std::span<const wire::Claim> claims, const posix::Deadline& deadline);
  u64 session_id() const { return session_.welcome().session; }

 private:
  // A management queue pair.
  struct Line {
    u32 channel;
    posix::UninheritedDescriptor socket{};
    u32 serial = 0;
  };

  void trigger(Line& line, std::span<const wire::Handle> messages, std::span<wire::Chunk> answers,
               const posix::Deadline& deadline);
  template <typename Request>
  std::vector<wire::Chunk> ask_cpu(std::span<const Request> requests, const posix::Deadline& deadline);
  void free_by_request(std::span<const wire::Handle> handles, const posix::Deadline& deadline);

  Session& session_;
  wire::Open terms_;
  bool uses_chains_;
  bool was_opened_ = false;
  std::optional<wire::Survey> survey_;  // where to go on looking for unknown chunks
  Line allocating_{wire::allocating_channel};
  Line freeing_{wire::freeing_channel};
  std::unordered_set<wire::Handle> held_;
  std::unordered_set<wire::Handle> off_chains_;  // those of them that only the node's CPU can free
};

}  // namespace farseal::fabric
