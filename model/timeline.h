// Virtual time for several cores on one thread. Each core has a clock and a stack, and the core whose clock
// is earliest runs. Code takes no time unless it says so, which makes a run the same on any machine.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "base/posix/mapping.h"

namespace farseal::model {

inline constexpr u64 never = ~u64{0};

class Timeline {
 public:
  // A poll must take some time, or a core that polls would never let another run.
  Timeline(size_t cores, u64 poll_ns)
      : cores_(cores), due_ns_(cores, never), poll_ns_(std::max<u64>(poll_ns, 1)) {}

  // Runs `body` on the first `cores` cores until it has returned on all. Outside a run, the caller is core 0.
  void run(size_t cores, const std::function<void()>& body);

  size_t core() const { return running_; }
  u64 now_ns() const { return now_ns_; }
  u64 worked_ns() const { return worked_ns_; }  // by all cores, without their waits

  // Other cores may run meanwhile, so the caller must hold no lock that they would spin on.
  void work(u64 ns) {
    worked_ns_ += ns;
    cores_[running_].has_news = true;
    move_to(now_ns_ + ns);
  }

  // A polling loop would spend most of a run finding nothing. So each turn says when it can first find
  // something, and end_turn() skips to then.
  void poll_in_vain(u64 ready_at_ns) {
    now_ns_ += poll_ns_;
    expect(ready_at_ns);
  }
  void expect(u64 ready_at_ns) {
    cores_[running_].expected_ns = std::min(cores_[running_].expected_ns, ready_at_ns);
  }
  bool expects_something() const { return cores_[running_].expected_ns != never; }
  // Skips nothing if this turn has done any work, and little if it has said nothing.
  void end_turn();
  // For a change that a core may be polling for, and could not expect.
  void notify(size_t core);

 private:
  struct Core {
    void* saved_stack = nullptr;
    u64 expected_ns = never;
    bool has_news = false;
    bool is_skipping = false;
  };

  static void start(Timeline* timeline, const std::function<void()>* body);
  void move_to(u64 ns) {
    now_ns_ = ns;
    if (ns > others_due_ns_) run_earliest(ns);
  }
  void run_earliest(u64 own_due_ns);

  std::vector<Core> cores_;
  std::vector<u64> due_ns_;  // the clocks of the cores that are not running
  posix::Mapping stacks_;
  void* callers_stack_ = nullptr;
  u64 poll_ns_;
  size_t running_ = 0;
  u64 now_ns_ = 0;
  u64 others_due_ns_ = never;  // the earliest of due_ns_
  u64 worked_ns_ = 0;
};

}  // namespace farseal::model
