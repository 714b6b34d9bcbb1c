#include "linux/transfer_wait.h"

#include <poll.h>
#include <sys/syscall.h>

#include "base/posix/clock.h"
#include "base/posix/raw_syscall.h"

namespace farseal::linux_host {
namespace {

constexpr u64 longest_spin_ns = 40'000;
// Another thread may take the reply, and a link has timeouts to watch.
constexpr long longest_sleep_ns = 500'000;

}  // namespace

bool TransferWait::wait(dilos::Pager& pager, const Awaited& awaited, u64 turns) {
  if (turns == 0) {
    if (std::exchange(spins_until_ns_, 0) != 0) spinning_.report(true);
    has_chosen_ = false;
  }
  if (spins_until_ns_ != 0) {
    if (posix::monotonic_ns() < spins_until_ns_) return true;
    spins_until_ns_ = 0;
    spinning_.report(false);
  }
  std::array<int, dilos::Pager::most_awaited> room{};
  const std::span<const int> descriptors = pager.awaited(awaited.lane, awaited.with_writebacks, room);
  if (descriptors.empty()) return false;
  if (!std::exchange(has_chosen_, true) && spinning_.is_worth_a_try()) {
    spins_until_ns_ = posix::monotonic_ns() + longest_spin_ns;
    return true;
  }
  std::array<pollfd, dilos::Pager::most_awaited + 1> watched{{{awaited.also, POLLIN, 0}}};
  std::ranges::transform(descriptors, watched.begin() + 1, [](int each) { return pollfd{each, POLLIN, 0}; });
  timespec longest{0, longest_sleep_ns};
  posix::raw_syscall(SYS_ppoll, watched.data(), descriptors.size() + 1, &longest, nullptr, 0);
  return true;
}

}  // namespace farseal::linux_host
