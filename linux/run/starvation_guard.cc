#include "linux/run/starvation_guard.h"

#include "base/posix/clock.h"
#include "linux/run/proc.h"

namespace farseal::run {
namespace {

constexpr u32 repeats_when_starved = 2;
constexpr u64 review_every_ns = 1'000'000;
constexpr size_t most_histories = 1 << 16;  // they outlive their threads

}  // namespace

void StarvationGuard::note(const Space& space, u32 thread, dilos::PageNumber page) {
  const std::lock_guard lock(mutex_);
  if (histories_.size() > most_histories)
    std::erase_if(histories_, [](const auto& each) { return !each.second.is_queued; });
  const u64 key = space.number() << 32 | thread;
  History& history = histories_[key];
  if (std::ranges::find(history.pages, page) != history.pages.end()) {
    ++history.repeats;
  } else {
    history.pages[history.distinct++ % pages_per_thread] = page;
    history.repeats = 0;
  }
  if (history.is_queued) {
    const auto turn = std::ranges::find(guarded_, key, &Turn::key);
    if (turn != guarded_.end()) hold(*turn, page);
  } else if (history.repeats >= repeats_when_starved) {
    history.is_queued = is_active_ = true;
    queue_.push_back({key, space.thread_called(static_cast<pid_t>(thread)), {}, {}});
    if (queue_.size() > 1 || guarded_.size() >= most_guarded_) return;
    hold(guarded_.emplace_back(std::move(queue_.back())), page);
    queue_.pop_back();
  }
}

void StarvationGuard::hold(Turn& turn, dilos::PageNumber page) {
  if (turn.held.size() == pages_per_thread || std::ranges::find(turn.held, page) != turn.held.end()) return;
  host_.hold(turn.held.emplace_back(page));
  turn.ticks_at_first_look.reset();
}

// It has gone on to more pages than an instruction needs, or used CPU time, or waits for something else.
bool StarvationGuard::has_run(Turn& turn) {
  constexpr size_t user_ticks = 11;
  const std::vector<std::string> fields = stat_fields(turn.tid);
  if (turn.held.size() == pages_per_thread || fields.empty()) return true;
  const u64 ticks = std::stoull(fields[user_ticks]) + std::stoull(fields[user_ticks + 1]);
  if (!turn.ticks_at_first_look) turn.ticks_at_first_look = ticks;
  if (ticks >= *turn.ticks_at_first_look + 2) return true;
  // The last look is in case it was woken between the other two.
  return fields[0] != "R" && !waits_for_page(turn.tid) && run_state(turn.tid) != 'R';
}

void StarvationGuard::take_turns() {
  const std::lock_guard lock(mutex_);
  const u64 now_ns = posix::monotonic_ns();
  if (now_ns - reviewed_ns_ < review_every_ns) return;
  std::erase_if(guarded_, [this](Turn& turn) {
    if (!has_run(turn)) return false;
    for (const dilos::PageNumber page : turn.held) host_.let_go(page);
    histories_.erase(turn.key);
    return true;
  });
  for (; !queue_.empty() && guarded_.size() < most_guarded_; queue_.pop_front()) {
    History& history = histories_[queue_.front().key];
    history.is_queued = history.repeats >= repeats_when_starved;
    if (history.is_queued) guarded_.push_back(std::move(queue_.front()));
  }
  is_active_ = !guarded_.empty() || !queue_.empty();
  reviewed_ns_ = posix::monotonic_ns();
}

}  // namespace farseal::run
