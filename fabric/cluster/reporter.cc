#include "fabric/cluster/reporter.h"

namespace farseal::fabric {
namespace {

constexpr u64 ms = 1'000'000;
constexpr u64 first_gap_ns = 1000 * ms;
constexpr u64 longest_gap_ns = 600'000 * ms;
// A queue renews its note of a wait on each tick.
constexpr u64 wait_is_over_after_ns = 500 * ms;

}  // namespace

bool Reporter::Throttle::allows(u64 now_ns) {
  const u64 quiet_ns = now_ns - last_ns_;
  if (quiet_ns < gap_ns_) return false;
  gap_ns_ =
      quiet_ns > 2 * longest_gap_ns ? first_gap_ns : std::clamp(2 * gap_ns_, first_gap_ns, longest_gap_ns);
  last_ns_ = now_ns;
  return true;
}

void Reporter::report() {
  const u64 now_ns = shared_.now_ns();
  u64 slow_nodes = 0;
  for (size_t number = 0; number < roster_.size(); ++number) {
    const Member& member = roster_[number];
    Told& told = told_[number];
    if (const u64 bad_pages = member.bad_pages();
        bad_pages != told.bad_pages && told.of_bad_pages.allows(now_ns)) {
      shared_.log("warning: memory node ", member.name(), " returned ",
                  std::exchange(told.bad_pages, bad_pages) == 0 ? "pages" : "more pages",
                  " that failed their integrity check; its copies are being checked and repaired");
    }
    report_speed(member, told);
    report_wait(member, told);
    slow_nodes += member.reach() == Reach::slow ? 1 : 0;
  }
  shared_.counters.slow_nodes.set(slow_nodes);

  if (const u64 ruined = shared_.counters.ruined_pages.get();
      ruined != ruined_pages_ && of_ruins_.allows(now_ns)) {
    shared_.log("warning: no good copy is left of ", ruined - std::exchange(ruined_pages_, ruined),
                " of the pages that were checked; the program will stop if it needs one");
  }

  if (Contents::has_lacked_memory() && !std::exchange(told_of_digests_, true)) {
    shared_.log(
        "warning: there was no memory for the digests of some pages; those are checked when they are read, "
        "but not by a scrub or a rebuild");
  }

  const u64 awaited_ns = shared_.room_awaited_ns;
  if (awaited_ns == 0 || shared_.since(awaited_ns) > wait_is_over_after_ns) {
    told_of_room_ = false;
  } else if (!told_of_room_ && of_room_.allows(now_ns)) {
    told_of_room_ = true;
    shared_.log("warning: waiting up to ", shared_.outage_ns / ms,
                " ms (--timeout) for more far memory: ", roster_.explain());
  }
}

void Reporter::report_speed(const Member& member, Told& told) {
  const Reach reach = member.reach();
  if (reach == Reach::slow && !told.is_slow && told.of_slowness.allows(shared_.now_ns())) {
    told.is_slow = true;
    shared_.log("warning: memory node ", member.name(), " is slow: it has held transfers up for ",
                shared_.longest_lag_ns() / ms, " ms, so other copies are used where there are any");
  }
  if (reach == Reach::up && std::exchange(told.is_slow, false))
    shared_.log("memory node ", member.name(), " is no longer slow");

  told.is_distant &= member.is_distant();
  if (reach == Reach::up && member.is_distant() && !told.is_distant &&
      told.of_distance.allows(shared_.now_ns())) {
    told.is_distant = true;
    shared_.log("warning: memory node ", member.name(), " is slower than the others: it answers in ",
                member.usual_round_trip_ns() / ms, " ms, so pages are read from other copies");
  }
}

void Reporter::report_wait(const Member& member, Told& told) {
  const u64 awaited_ns = member.awaited_ns();
  if (awaited_ns != 0 && shared_.since(awaited_ns) <= wait_is_over_after_ns) {
    if (told.is_awaited || !told.of_waits.allows(shared_.now_ns())) return;
    told.is_awaited = true;
    shared_.log("warning: memory node ", member.name(),
                " does not answer, and no other can stand in for it; waiting up to ", shared_.outage_ns / ms,
                " ms (--timeout)");
  } else if (member.reach() <= Reach::slow && std::exchange(told.is_awaited, false)) {
    shared_.log("no longer waiting for memory node ", member.name());
  }
}

}  // namespace farseal::fabric
