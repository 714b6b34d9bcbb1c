#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "base/posix/flag.h"
#include "base/posix/log.h"
#include "fabric/etcd/etcd.h"
#include "fabric/etcd/pool.h"

namespace farseal::pool {

// Periodically runs a step on a thread of its own: a function that calls etcd and throws on failure. After
// carry_on(), it logs the start and the end of each outage.
class Routine {
 public:
  struct Timing {
    u64 first_timeout_ns;
    u64 period_ns;
  };

  // Nothing else may use `etcd` until the Routine is destroyed.
  Routine(
      std::string pool_label, Etcd& etcd, Timing timing, std::function<void()> step,
      Log writer = [](std::string_view line) { posix::log(line); });
  ~Routine();

  void hurry() const { wake_.raise(); }
  Contact first_contact() const;
  // Throws unless the step succeeds within `first_timeout_ns`.
  void await_first_contact() const;
  void carry_on();

 private:
  struct Failure {
    std::string cause;
    bool is_refusal;
  };

  void log(const auto&... parts) const { log_(BoundedText<1000>(parts...).view()); }
  std::optional<Failure> take_step();
  void make_first_contact(u64 timeout_ns);
  void repeat(u64 period_ns);

  std::string pool_label_;
  Etcd& etcd_;
  std::function<void()> step_;
  Log log_;

  mutable std::mutex mutex_;  // guards these five
  bool is_starting_ = true;
  bool has_succeeded_ = false;
  bool is_carrying_on_ = false;
  std::optional<Failure> failure_ = Failure{"no answer yet", false};  // of the latest step
  std::optional<Failure> logged_;                                     // of this outage

  posix::Flag started_;
  posix::Flag stopping_;
  posix::Flag wake_;
  std::thread thread_;
};

}  // namespace farseal::pool
