// The checkpoint between untrusted packets and an application's data.
#pragma once

#include <span>

#include "apps/protocol.h"

namespace farseal::apps {

class Service {
 public:
  virtual ~Service() = default;

  // A farseal_handler's work: returns the reply's length, or 0 if the packet is too short to carry an id.
  // Safe on many threads at once. A Reassembler passes a request of several packets as one long packet.
  size_t handle(const void* packet, size_t packet_bytes, void* reply) const;

 protected:
  struct Answer {
    Status status;
    size_t body_bytes = 0;
  };

  // Indices run from 0 to items() - 1.
  virtual u64 items() const = 0;
  // The largest count that the operation takes, or 0 if this service does not have it.
  virtual u64 max_count(Operation operation) const = 0;
  // The length of the value that every write carries.
  virtual size_t value_bytes() const { return 0; }
  // These three see only requests within those limits, and a service overrides those that its operations
  // need. `body` has room for max_body_bytes, and may be unaligned.
  virtual Answer answer(const Request& /*request*/, u8* /*body*/) const { return {Status::bad_operation}; }
  virtual Answer write(const Request& /*request*/, std::span<const u8> /*value*/, u8* /*body*/) const {
    return {Status::bad_operation};
  }
  // The query has exactly max_count(Operation::search) components, all sound.
  virtual Answer search(std::span<const float> /*query*/, u8* /*body*/) const {
    return {Status::bad_operation};
  }

 private:
  Status check(const Request& request, size_t packet_bytes) const;
  Answer dispatch(const Request& request, std::span<const u8> payload, u8* body) const;
  Answer check_and_search(const u8* components, size_t dimension, u8* body) const;
};

}  // namespace farseal::apps
