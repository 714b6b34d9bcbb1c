// The agent's test for pages that the kernel or a device may still write to. See linux/pin_test.h.
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "linux/run/space.h"

namespace farseal::run {
namespace {

using linux_host::HolderWait;
using linux_host::PinTest;

constexpr u64 node_bits = 512;

struct Policy {
  bool operator==(const Policy&) const = default;

  std::array<u64, node_bits / 64> nodes;
  u32 mode;
};

// `asked` has each page's address, and where the agent's last batch has put that page's policy.
void restore_policies(Agent& agent, const std::vector<std::pair<u64, u64>>& asked) {
  struct Part {
    u64 start;
    u64 end;
    Policy policy;
  };
  std::vector<Part> parts;
  for (const auto& [address, place] : asked) {
    const auto policy = agent.placed<Policy>(place);
    if (parts.empty() || parts.back().end != address || parts.back().policy != policy)
      parts.push_back({address, address, policy});
    parts.back().end += page_bytes;
  }
  for (const auto& [start, end, policy] : parts)
    agent.add(SYS_mbind, {start, end - start, policy.mode, agent.place(policy.nodes), node_bits + 1});
  agent.run();
}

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

// The test replaces the pages' memory policy, which the program may have set for each page apart.
std::vector<Space::Neighbours> Space::runs_with_a_held_page(const std::vector<Neighbours>& runs) {
  if (runs.empty()) return {};
  const bool are_moved = is_scratch(runs.front().address);
  std::vector<std::pair<u64, u64>> asked;  // a page, and where its policy goes
  std::vector<size_t> tests;
  for (const Neighbours& run : runs) {
    const u64 bytes = run.pages * page_bytes;
    for (u64 page = run.address; page < run.address + bytes && !are_moved; page += page_bytes) {
      const u64 place = asked.emplace_back(page, agent_->place(Policy{})).second;
      agent_->add(SYS_get_mempolicy, {place + offsetof(Policy, mode), place, node_bits, page, MPOL_F_ADDR});
    }
    tests.push_back(agent_->add(SYS_mbind, {run.address, bytes, PinTest::policy, 0, 0, PinTest::flags}));
  }
  agent_->run();

  std::vector<Neighbours> failed;
  for (size_t index = 0; index < runs.size() && !is_dying_; ++index) {
    const i64 result = agent_->result(tests[index]);
    if (result == 0) continue;
    // Where only pages with an unusual protection need the test, those can stay instead.
    if (result != -EIO && result != -ENOMEM && result != -EFAULT && (are_moved || !can_move()))
      posix::fail(PinTest::refusal);
    failed.push_back(runs[index]);
  }
  if (!are_moved) restore_policies(*agent_, asked);
  return failed;
}

// For a page that has been moved to scratch, and was held at its last test. Not once io_uring has emptied the
// page, whose bytes must then stay gone.
bool Space::put_back_if_held(u64 place, dilos::PageNumber page) {
  for (const HolderWait wait; !is_reported(page);) {
    const u64 request = agent_->place(MoveRequest{dilos::address_of(page), place, page_bytes, 0, 0});
    agent_->add(SYS_ioctl, {agents_faults_, move_ioctl, request});
    agent_->run();
    if (agent_->placed<MoveRequest>(request).moved > 0) return true;
    if (hears_removals_) read_messages();
    if (!wait.goes_on()) posix::fail(HolderWait::cannot_put_back(dilos::address_of(page)));
    if (runs_with_a_held_page({{0, place, 1}}).empty()) break;
  }
  return false;
}

}  // namespace farseal::run
