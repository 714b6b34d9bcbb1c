// The checkpoint between untrusted packets and an application's data.
#pragma once

#include "apps/protocol.h"

namespace farseal::apps {

class Service {
 public:
  virtual ~Service() = default;

  // A farseal_handler's work: returns the reply's length, or 0 if the packet is too short to carry an id.
  // Safe on many threads at once.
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
  // Sees only requests within those limits. `body` has room for value_bytes, and may be unaligned.
  virtual Answer answer(const Request& request, u8* body) const = 0;

 private:
  Status check(const Request& request, size_t packet_bytes) const;
};

}  // namespace farseal::apps
