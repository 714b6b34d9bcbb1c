#include "model/timeline.h"

#include "adios/stack_switch.h"

namespace farseal::model {
namespace {

constexpr size_t stack_bytes = 256 * kib + cache_line_bytes;
// A wait for a lock or a frame ends up to this much late.
constexpr u64 blind_skip_ns = 250;

}  // namespace

void Timeline::run(size_t cores, const std::function<void()>& body) {
  stacks_ = posix::Mapping::anonymous(cores * stack_bytes);
  for (size_t core = 0; core < cores; ++core) {
    cores_[core] = {adios::prepare_stack(stacks_.data() + (core + 1) * stack_bytes, start, this, &body)};
    due_ns_[core] = core == 0 ? never : now_ns_;
  }
  others_due_ns_ = cores > 1 ? now_ns_ : never;
  farseal_switch_stack(&callers_stack_, cores_[0].saved_stack);
  running_ = 0;
}

void Timeline::start(Timeline* timeline, const std::function<void()>* body) {
  (*body)();
  if (timeline->others_due_ns_ != never) timeline->run_earliest(never);
  void* unused = nullptr;
  farseal_switch_stack(&unused, timeline->callers_stack_);
}

// Of cores that are due together, the lowest goes first.
void Timeline::run_earliest(u64 own_due_ns) {
  const size_t previous = running_;
  running_ = std::ranges::find(due_ns_, others_due_ns_) - due_ns_.begin();
  now_ns_ = std::exchange(due_ns_[running_], never);
  due_ns_[previous] = own_due_ns;
  others_due_ns_ = std::ranges::min(due_ns_);
  farseal_switch_stack(&cores_[previous].saved_stack, cores_[running_].saved_stack);
}

void Timeline::end_turn() {
  Core& core = cores_[running_];
  const u64 expected_ns = std::exchange(core.expected_ns, never);
  core.is_skipping = !std::exchange(core.has_news, false);
  const u64 next_ns = expected_ns != never ? expected_ns : now_ns_ + blind_skip_ns;
  move_to(std::max(now_ns_ + poll_ns_, core.is_skipping ? next_ns : 0));
  core.is_skipping = false;
}

void Timeline::notify(size_t core) {
  cores_[core].has_news = true;
  if (core == running_ || !cores_[core].is_skipping) return;
  due_ns_[core] = std::min(due_ns_[core], now_ns_ + poll_ns_);
  others_due_ns_ = std::min(others_due_ns_, due_ns_[core]);
}

}  // namespace farseal::model
