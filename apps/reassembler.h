// Puts requests of several packets together, in front of a Service.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "apps/service.h"

namespace farseal::apps {

// Parts may come in any order, twice or never. The handler of the last one to come answers the request.
class Reassembler {
 public:
  // Incomplete requests beyond this number push the oldest out, so lost parts cost bounded memory.
  static constexpr size_t most_incomplete = 256;

  explicit Reassembler(const Service& service) : service_(service) {}

  // A farseal_handler's work, for whole requests and for parts. Safe on many threads at once.
  size_t handle(const void* packet, size_t packet_bytes, void* reply);

 private:
  struct Incomplete {
    u64 token;
    u64 id;
    u64 missing;  // a bit for each part
    std::vector<u8> request;
  };

  // Returns the request if this part completes it, and otherwise no bytes.
  std::vector<u8> add(const Part& part, std::span<const u8> contents);

  const Service& service_;
  std::mutex mutex_;
  std::deque<Incomplete> incomplete_;  // newest first
};

}  // namespace farseal::apps
