#include "unikernel/hosted/descriptors.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/posix/mapping.h"
#include "base/posix/signal_safe.h"
#include "fabric/cluster/choices.h"
#include "fabric/extent_size.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/net/stack.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

// A node takes a few besides its channels.
constexpr size_t most_descriptors = fabric::max_nodes * (fabric::most_paging_channels + 8);
constexpr u64 first_look_ns = 250 * ns_per_microsecond;

HostedDescriptor* table;

short ready_events(const pollfd& watched) {
  if (watched.fd < 0) return 0;
  const HostedDescriptor& descriptor = table[watched.fd];
  Connection* connection = descriptor.connection;
  if (connection == nullptr) return static_cast<short>(descriptor.is_raised ? watched.events & POLLIN : 0);
  const NetworkLocked locked;
  connection->on_news = notify_fibers;
  const int events =
      (connection->received() >= descriptor.least_bytes || connection->peer_has_finished() ? POLLIN : 0) |
      (connection->room() != 0 ? POLLOUT : 0);
  return static_cast<short>((events & watched.events) | (connection->is_closed() ? POLLHUP : 0));
}

int wait_for_any(std::span<pollfd> watched, u64 deadline_ns) {
  int ready = 0;
  const auto look = [&] {
    ready = 0;
    for (pollfd& each : watched) {
      each.revents = ready_events(each);
      ready += each.revents != 0 ? 1 : 0;
    }
    return ready != 0;
  };
  // A busy core takes one interrupt from the NIC in a tick. Were an answer left until the next, its node
  // would seem slower than the others, so the network is looked at again after lengthening waits.
  if (std::ranges::any_of(watched,
                          [](pollfd each) { return each.fd >= 0 && table[each.fd].awaits_answer; })) {
    for (u64 wait_ns = first_look_ns; wait_ns < ns_per_clock_tick; wait_ns *= 2) {
      const u64 look_ns = monotonic_ns() + wait_ns;
      if (look_ns >= deadline_ns) break;
      if (wait_in_fiber(look_ns, look)) return ready;
    }
  }
  wait_in_fiber(deadline_ns, look);
  return ready;
}

}  // namespace

int open_descriptor() {
  if (table == nullptr) {
    table = reinterpret_cast<HostedDescriptor*>(
        posix::Mapping::anonymous(most_descriptors * sizeof(HostedDescriptor)).release());
  }
  for (size_t number = 0; number < most_descriptors; ++number) {
    if (table[number].is_open) continue;
    new (&table[number]) HostedDescriptor{true, false, false, 0, 1, nullptr};
    return static_cast<int>(number);
  }
  stop(Text("the kernel has too many connections of its own"));
}

HostedDescriptor& hosted_descriptor(int number) { return table[number]; }

}  // namespace farseal::kernel

namespace farseal::posix {

void raise_event(int event) {
  kernel::hosted_descriptor(event).is_raised = true;
  kernel::notify_fibers();
}

// The threads that a fault waits for are the fibers. Its caller, the pager, does the dozing.
void yield_core() { kernel::run_fibers(); }
void rest_until_ready(std::span<pollfd> /*watched*/, u64 /*longest_ns*/) { kernel::run_fibers(); }

}  // namespace farseal::posix

using namespace farseal::kernel;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's own names are reserved
extern "C" {

int eventfd(unsigned count, int /*flags*/) noexcept {
  const int number = open_descriptor();
  hosted_descriptor(number).is_raised = count != 0;
  return number;
}

int eventfd_read(int event, eventfd_t* count) {
  *count = hosted_descriptor(event).is_raised.exchange(false) ? 1 : 0;
  return *count != 0 ? 0 : -1;
}

int close(int number) {
  HostedDescriptor& descriptor = hosted_descriptor(number);
  Connection* connection = descriptor.connection;
  descriptor.is_open = false;  // from now on a fiber on another core may take it
  if (connection == nullptr) return 0;
  const NetworkLocked locked;
  // A reset frees the buffers at once. A frozen node would hold them for a minute, and is tried again and
  // again.
  connection->abandon(true);
  pump_network();
  return 0;
}

int poll(pollfd* watched, nfds_t count, int timeout_ms) {
  return wait_for_any({watched, count},
                      timeout_ms < 0 ? never : monotonic_ns() + timeout_ms * ns_per_millisecond);
}

int ppoll(pollfd* watched, nfds_t count, const timespec* timeout, const sigset_t* /*signals*/) {
  return wait_for_any(
      {watched, count},
      timeout == nullptr ? never : monotonic_ns() + timeout->tv_sec * ns_per_second + timeout->tv_nsec);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
