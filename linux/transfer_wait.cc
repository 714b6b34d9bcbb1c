#include "linux/transfer_wait.h"

#include <poll.h>
#include <sys/syscall.h>

#include "base/posix/clock.h"
#include "base/posix/raw_syscall.h"

namespace farseal::linux_host {
namespace {

// Another thread may take the reply, and a link has timeouts to watch.
constexpr long longest_sleep_ns = 500'000;

}  // namespace

bool TransferWait::wait(dilos::Pager& pager, const Awaited& awaited, u64 turns) {
  if (turns == 0) {
    if (spinning_.is_spinning()) spinning_.end(polled_ns_);
    has_chosen_ = false;
  }
  if (spinning_.is_spinning()) {
    polled_ns_ = posix::monotonic_ns();
    if (!spinning_.has_run_out(polled_ns_)) return true;
    spinning_.end(polled_ns_);
  }
  std::array<int, dilos::Pager::most_awaited> room{};
  const std::span<const int> descriptors = pager.awaited(awaited.lane, awaited.with_writebacks, room);
  if (descriptors.empty()) return false;
  if (!std::exchange(has_chosen_, true)) {
    polled_ns_ = posix::monotonic_ns();
    if (spinning_.start(polled_ns_)) return true;
  }
  std::array<pollfd, dilos::Pager::most_awaited + 1> watched{{{awaited.also, POLLIN, 0}}};
  std::ranges::transform(descriptors, watched.begin() + 1, [](int each) { return pollfd{each, POLLIN, 0}; });
  timespec longest{0, longest_sleep_ns};
  posix::raw_syscall(SYS_ppoll, watched.data(), descriptors.size() + 1, &longest, nullptr, 0);
  return true;
}

}  // namespace farseal::linux_host
