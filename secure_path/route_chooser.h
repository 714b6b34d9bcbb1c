// `--crypto auto`: whether the CPU or the RNIC opens each page that somebody is waiting for.
//
// With few reads outstanding only latency matters, and which engine is quicker depends on the machine, so
// both are timed now and then. With many, throughput matters: the RNIC takes every page while the CPU is
// never idle, and the CPU takes a growing share while it keeps finding itself waiting for the RNIC. That help
// is timed too, because between distant cores it can cost the RNIC more to hand a page over than to open it.
#pragma once

#include <algorithm>
#include <array>

#include "base/platform.h"

namespace farseal::secure {

// Which of two ways takes less time. It follows their medians, which one interruption cannot move.
class Race {
 public:
  bool winner() const { return median_ns_[1] < median_ns_[0]; }

  void observe(bool way, u64 ns) {
    u64& median = median_ns_[way ? 1 : 0];
    const u64 step = median / (samples_[way ? 1 : 0]++ < early_samples ? 4 : 64) + 1;
    median = median == 0 ? ns : std::clamp(ns, median - step, median + step);
  }

 private:
  static constexpr u64 early_samples = 32;

  std::array<u64, 2> median_ns_{};
  std::array<u64, 2> samples_{};
};

class RouteChooser {
 public:
  struct Choice {
    bool offload;
    bool timed;  // report it to observe_latency()
  };

  explicit RouteChooser(Platform& platform) : platform_(platform) {}

  Choice choose(size_t outstanding) {
    const bool waited = std::exchange(empty_polls_, 0) >= polls_that_mean_waiting;
    if (outstanding >= many_outstanding) return {offload_under_load(waited), false};

    reads_in_spell_ = 0;
    const u64 turn = lone_reads_++ % reads_per_timed_pair;
    if (turn % (reads_per_timed_pair / 2) == 0) return {turn != 0, true};
    return {offload_is_quicker_.winner(), false};
  }

  void observe_empty_poll() { ++empty_polls_; }
  void observe_latency(bool offloaded, u64 ns) { offload_is_quicker_.observe(offloaded, ns); }

 private:
  static constexpr size_t many_outstanding = 8;
  static constexpr u64 reads_per_timed_pair = 32;
  static constexpr u64 polls_that_mean_waiting = 2;  // a busy worker polls once between unithreads
  static constexpr int whole_share = 1024;
  static constexpr int share_after_waiting = 8;
  static constexpr u64 reads_per_spell = 256;
  static constexpr u64 spells_per_trial = 32;

  bool offload_under_load(bool waited) {
    if (reads_in_spell_++ % reads_per_spell == 0) start_spell(reads_in_spell_ > 1);
    if (!cpu_helps_) return true;
    cpu_share_ = std::clamp(cpu_share_ + (waited ? share_after_waiting : -1), 0, whole_share);
    cpu_owed_ += cpu_share_;
    if (cpu_owed_ < whole_share) return true;
    cpu_owed_ -= whole_share;
    return false;
  }

  void start_spell(bool last_one_ran_its_course) {
    const u64 now = platform_.now_ns();
    const u64 elapsed = now - std::exchange(spell_start_ns_, now);
    if (!last_one_ran_its_course) return;
    help_is_quicker_.observe(cpu_helps_, elapsed);
    cpu_helps_ = help_is_quicker_.winner() != (++spells_ % spells_per_trial == 0);
  }

  Platform& platform_;
  u64 empty_polls_ = 0;

  u64 lone_reads_ = 0;
  Race offload_is_quicker_;

  u64 reads_in_spell_ = 0;  // under load without a break
  u64 spells_ = 0;
  u64 spell_start_ns_ = 0;
  Race help_is_quicker_;
  bool cpu_helps_ = true;
  int cpu_share_ = 0;
  int cpu_owed_ = 0;
};

}  // namespace farseal::secure
