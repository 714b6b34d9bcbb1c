// Whether a member's node is too slow to wait for.
#include "fabric/cluster/member.h"

namespace farseal::fabric {
namespace {

// Lag is forgotten at a tenth of the speed at which it builds up.
constexpr u64 lag_memory = 10;
// A node whose heartbeats are prompt may still be slow with pages. Each new trial of it can cost the program
// another stall, so they come at doubling intervals.
constexpr u64 first_probation_ns = 1'000'000'000;
constexpr u32 most_doublings = 8;
constexpr u64 record_is_clean_after_ns = 600'000'000'000;

}  // namespace

void Member::note_lag() {
  const u64 now_ns = shared_.now_ns();
  if (lag_noted_ns_.exchange(now_ns) == now_ns) return;
  const u64 debt_ns = std::max(lag_forgotten_ns_.load(), now_ns) - now_ns + lag_memory * shared_.tick_ns();
  lag_forgotten_ns_ = now_ns + debt_ns;
  if (debt_ns > (lag_memory - 1) * (shared_.longest_lag_ns() - shared_.prompt_ns())) call_slow();
}

void Member::call_slow() {
  if (is_slow_) return;
  if (shared_.since(late_ns_) > record_is_clean_after_ns) times_slow_ = 0;
  late_ns_ = shared_.now_ns();
  ++times_slow_;
  is_slow_ = true;
  shared_.wake_keeper.raise();
  shared_.wake_rebuilder.raise();
}

bool Member::answers_promptly() const {
  return reach() == Reach::up && last_round_trip_ns_ <= shared_.prompt_ns() &&
         shared_.since(heard_ns_) <= heartbeat_ns() + shared_.prompt_ns() + shared_.tick_ns();
}

void Member::note_round_trip(u64 round_trip_ns) {
  last_round_trip_ns_ = round_trips_ns_[heartbeats_++ % round_trips_ns_.size()] = round_trip_ns;
  usual_round_trip_ns_ = std::ranges::min(round_trips_ns_);
  const bool is_after_outage = shared_.since(beat_ns_) > heartbeat_ns() + shared_.longest_lag_ns();
  beat_ns_ = shared_.now_ns();
  if (!is_slow_) return;
  if (round_trip_ns > shared_.prompt_ns() || is_after_outage) {
    late_ns_ = shared_.now_ns();
    times_slow_ = 1;  // its heartbeats do show its state
  }
  if (shared_.since(late_ns_) >= first_probation_ns << std::min(times_slow_ - 1, most_doublings))
    clear_slowness();
}

void Member::clear_slowness() {
  lag_forgotten_ns_ = 0;
  is_slow_ = false;
  shared_.wake_rebuilder.raise();
}

}  // namespace farseal::fabric
