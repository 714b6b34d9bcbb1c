// Queue pairs that are connected to each other inside one device, so that a check needs no memory node.
#pragma once

#include "fabric/verbs/channel.h"

namespace farseal::verbs {

class Loopback {
 public:
  // Uses the first port that is up, or throws.
  Loopback(const Device& device, ibv_pd* domain, QueuePair::Role role);

  const std::shared_ptr<Endpoint>& endpoint() const { return endpoint_; }
  fabric::Remote scratch() const { return {0, region_->rkey}; }

  // For a check's transfers, which never leave the machine.
  static posix::Deadline deadline() { return posix::Deadline(10'000'000'000); }

 private:
  posix::Mapping memory_ = posix::Mapping::anonymous(secure::sealed_bytes);
  Region region_;
  QueuePair responder_;
  std::shared_ptr<Endpoint> endpoint_;
};

}  // namespace farseal::verbs
