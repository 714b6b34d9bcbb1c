// The agent's test for pages that the kernel or a device may still write to. See linux/pin_test.h.
#include <poll.h>
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "linux/run/space.h"

namespace farseal::run {
namespace {

using linux_host::PinTest;

constexpr u64 node_bits = 512;

struct Policy {
  std::array<u64, node_bits / 64> nodes;
  u32 mode;
};

}  // namespace

// A test costs about as much for a run as for one page, so only the runs that fail are taken apart.
std::vector<size_t> Space::find_held(std::span<const u64> addresses) {
  std::vector<Neighbours> runs;
  for (size_t index = 0; index < addresses.size(); ++index) {
    if (addresses[index] == 0) continue;
    if (index == 0 || addresses[index] != addresses[index - 1] + page_bytes)
      runs.push_back({index, addresses[index], 0});
    ++runs.back().pages;
  }
  std::vector<Neighbours> suspects;
  for (const Neighbours& run : runs_with_a_held_page(runs)) {
    for (size_t index = run.index; index < run.index + run.pages; ++index)
      suspects.push_back({index, addresses[index], 1});
  }
  std::vector<size_t> held;
  for (const Neighbours& page : runs_with_a_held_page(suspects)) held.push_back(page.index);
  return held;
}

std::vector<Space::Neighbours> Space::runs_with_a_held_page(const std::vector<Neighbours>& runs) {
  if (runs.empty()) return {};
  std::vector<std::pair<u64, size_t>> tests;  // where the program's policy goes, and the call
  for (const Neighbours& run : runs) {
    const u64 place = agent_->place(Policy{});
    agent_->add(SYS_get_mempolicy, {place + offsetof(Policy, mode), place, node_bits, run.address, MPOL_F_ADDR});
    tests.emplace_back(place, agent_->add(SYS_mbind, {run.address, run.pages * page_bytes, PinTest::policy, 0, 0,
                                                      PinTest::flags}));
  }
  agent_->run();

  std::vector<Neighbours> failed;
  std::vector<Policy> policies;
  for (size_t index = 0; index < runs.size(); ++index) {
    const i64 result = agent_->result(tests[index].second);
    // Where only pages with an unusual protection need the test, those can stay instead.
    if (PinTest::is_forbidden(result) && (!kernel_.can_move || is_scratch(runs[index].address)))
      posix::fail(PinTest::refusal);
    if (result != 0 && !is_dying_) failed.push_back(runs[index]);
    policies.push_back(agent_->placed<Policy>(tests[index].first));
  }
  if (is_scratch(runs.front().address)) return failed;  // whose policy does not matter
  for (size_t index = 0; index < runs.size(); ++index) {
    agent_->add(SYS_mbind, {runs[index].address, runs[index].pages * page_bytes, policies[index].mode,
                            agent_->place(policies[index].nodes), node_bits + 1});
  }
  agent_->run();
  return failed;
}

// For a page that has been moved to scratch, and was held at its last test. Not once io_uring has emptied the
// page, whose bytes must then stay gone.
bool Space::put_back_if_held(u64 place, dilos::PageNumber page) {
  for (u64 waited_ms = 0; !is_reported(page); ++waited_ms) {
    const u64 request = agent_->place(MoveRequest{dilos::address_of(page), place, page_bytes, 0, 0});
    agent_->add(SYS_ioctl, {agents_faults_, move_ioctl, request});
    agent_->run();
    if (agent_->placed<MoveRequest>(request).moved > 0) return true;
    if (waited_ms == PinTest::most_ms_to_let_go) posix::fail(PinTest::cannot_put_back(dilos::address_of(page)));
    if (hears_removals_) read_messages();
    poll(nullptr, 0, 1);
    if (runs_with_a_held_page({{0, place, 1}}).empty()) break;
  }
  return false;
}

}  // namespace farseal::run
