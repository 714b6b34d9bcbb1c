#pragma once

#include <functional>
#include <string>
#include <thread>

#include "base/posix/flag.h"
#include "fabric/etcd/etcd.h"

namespace farseal::pool {

// Repeats a step that uses etcd and throws when that fails. Logs the start and the end of each outage.
class Routine {
 public:
  struct Timing {
    u64 first_timeout_ns;
    u64 period_ns;
  };

  // Runs the step until it first succeeds, or throws. Then goes on with it on a thread, which has `etcd` to
  // itself until this is destroyed.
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
