#pragma once

#include <functional>
#include <string>
#include <thread>

#include "base/posix/flag.h"
#include "fabric/etcd/etcd.h"

namespace farseal::pool {

// Periodically runs a step: a function that calls etcd and throws on failure. Logs the start and the end of
// each outage.
class Routine {
 public:
  struct Timing {
    u64 first_timeout_ns;
    u64 period_ns;
  };

  // Retries the step until it first succeeds, and throws if that takes longer than `first_timeout_ns`. Then
  // repeats the step on a new thread. Nothing else may use `etcd` until the Routine is destroyed.
  Routine(std::string pool_url, Etcd& etcd, Timing timing, std::function<void()> step);
  ~Routine();

  void hurry() const { wake_.raise(); }

 private:
  std::optional<std::string> failure_of_step();
  void succeed_once(u64 timeout_ns);
  void repeat(u64 period_ns);

  std::string pool_url_;
  Etcd& etcd_;
  std::function<void()> step_;
  posix::Flag stopping_;
  posix::Flag wake_;
  std::thread thread_;
};

}  // namespace farseal::pool
