#include "fabric/cluster/start.h"

#include "base/posix/clock.h"

namespace farseal::fabric {
namespace {

constexpr u64 poll_ns = 200'000;
// Without this wait, the quickest node would get all of a program's first extents.
constexpr u64 wait_for_the_rest_ns = 500'000'000;
constexpr u64 warn_after_ns = 1'000'000'000;
constexpr size_t longest_list = 800;  // that leaves room for the rest of a message

struct Census {
  size_t usable = 0;
  size_t untried = 0;
  size_t missing = 0;  // have been tried, and have not answered
  size_t joining = 0;  // have let us in, and are setting up
};

Census take_census(const Roster& roster) {
  Census census;
  for (size_t number = 0; number < roster.size(); ++number) {
    const Member& member = roster[number];
    if (!member.has_tried()) {
      ++census.untried;
      census.joining += member.has_answered() ? 1 : 0;
    } else if (const Member* original = roster.original_of(member)) {
      if (roster.is_named(member) && roster.is_named(*original))
        posix::fail("memory node ", member.name(), " is named twice, also as ", original->name());
    } else if (member.is_connected()) {
      ++census.usable;
    } else if (!member.is_refusing()) {
      ++census.missing;
    }
  }
  return census;
}

Text list_absent(const Roster& roster) {
  Text list;
  for (size_t number = 0; number < roster.size(); ++number) {
    if (!roster[number].is_connected()) list.add(list.empty() ? "" : "; ", roster[number].explain());
  }
  return list;
}

[[noreturn]] void fail_with_too_few(const SharedState& shared, const Roster& roster, size_t usable,
                                    const std::string& pool_label, const std::string& pool_trouble) {
  std::vector<std::string> troubles;
  if (!pool_trouble.empty()) troubles.push_back(pool_trouble);
  for (size_t number = 0; number < roster.size(); ++number) {
    if (!roster[number].is_connected()) troubles.emplace_back(roster[number].explain().view());
  }
  if (usable == 0 && troubles.size() == 1 && (pool_label.empty() || !pool_trouble.empty()))
    posix::fail(troubles[0]);

  std::string list;
  for (const std::string& trouble : troubles) list += "; " + trouble;
  if (list.size() > longest_list) {
    for (const std::string& trouble : troubles) posix::log(trouble);
    list = "; standard error has the cause for each of the others";
  }
  if (usable != 0) {
    posix::fail("--replicas ", shared.replicas, " needs as many memory nodes, and ", usable, " can be used",
                list);
  }
  if (pool_label.empty() || !pool_trouble.empty())
    posix::fail("there is no memory node that can be used", list);
  posix::fail("the pool ", pool_label, " has no memory node that can be used", list);
}

}  // namespace

void wait_for_start(const SharedState& shared, const Roster& roster, const pool::Following* pool,
                    const std::string& pool_label, u64 patience_ns) {
  const u64 start_ns = posix::monotonic_ns();
  bool has_warned = false;
  for (u64 too_few_ns = start_ns;; shared.stopping.wait(poll_ns)) {
    // First, so that the census has the nodes of a pool that has answered.
    const pool::Contact contact =
        pool != nullptr ? pool->first_contact() : pool::Contact{.is_awaited = false};
    const Census census = take_census(roster);
    const bool are_all_known = census.untried == 0 && !contact.is_awaited;
    if (census.usable < shared.replicas) {
      too_few_ns = posix::monotonic_ns();
      if (!are_all_known) continue;
      if (too_few_ns - start_ns >= patience_ns || census.usable + census.missing < shared.replicas)
        fail_with_too_few(shared, roster, census.usable, pool_label, contact.trouble);
      if (too_few_ns - start_ns > warn_after_ns && !std::exchange(has_warned, true))
        posix::log("warning: waiting up to ", patience_ns / 1'000'000, " ms to start: ", list_absent(roster));
    } else if (are_all_known ||
               (census.joining == 0 && posix::monotonic_ns() - too_few_ns > wait_for_the_rest_ns)) {
      return;
    }
  }
}

}  // namespace farseal::fabric
