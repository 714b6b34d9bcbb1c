// `--crypto auto`: whether the CPU or the RNIC opens each page that somebody is waiting for.
//
// With few reads outstanding only latency matters, and which engine is quicker depends on the machine, so
// both are timed now and then. With many, throughput matters: the RNIC takes every page while the CPU is
// never idle, and the CPU takes a growing share while it keeps finding itself waiting for the RNIC.
#pragma once

#include <algorithm>
#include <array>

#include "base/bytes.h"

namespace farseal::secure {

class RouteChooser {
 public:
  struct Choice {
    bool offload;
    bool timed;  // report it to observe_latency()
  };

  Choice choose(size_t outstanding) {
    const bool waited = empty_polls_ >= polls_that_mean_waiting;
    empty_polls_ = 0;
    return outstanding < many_outstanding ? for_latency() : Choice{for_throughput(waited), false};
  }

  void observe_empty_poll() { ++empty_polls_; }

  // Follows the median, which one interrupted transfer cannot move.
  void observe_latency(bool offloaded, u64 ns) {
    u64& estimate = latency_ns_[offloaded ? 1 : 0];
    const u64 step = (samples_ < early_samples ? estimate / 4 : estimate / 64) + 1;
    estimate = estimate == 0 ? ns : std::clamp(ns, estimate - step, estimate + step);
    ++samples_;
  }

 private:
  static constexpr size_t many_outstanding = 8;
  static constexpr u64 reads_per_timed_pair = 32;
  static constexpr u64 early_samples = 64;
  static constexpr u64 polls_that_mean_waiting = 2;  // a busy worker polls once between unithreads
  static constexpr int whole_share = 1024;
  static constexpr int share_after_waiting = 8;

  Choice for_latency() {
    const u64 turn = reads_++ % reads_per_timed_pair;
    if (turn % (reads_per_timed_pair / 2) == 0) return {turn != 0, true};
    return {latency_ns_[1] < latency_ns_[0], false};
  }

  bool for_throughput(bool waited) {
    cpu_share_ = std::clamp(cpu_share_ + (waited ? share_after_waiting : -1), 0, whole_share);
    cpu_owed_ += cpu_share_;
    if (cpu_owed_ < whole_share) return true;
    cpu_owed_ -= whole_share;
    return false;
  }

  u64 empty_polls_ = 0;
  u64 reads_ = 0;
  u64 samples_ = 0;
  std::array<u64, 2> latency_ns_{};  // on the CPU, and offloaded
  int cpu_share_ = 0;
  int cpu_owed_ = 0;
};

}  // namespace farseal::secure
