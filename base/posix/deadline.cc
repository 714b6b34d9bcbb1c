// The calls of socket.h that wait. The kernel builds this file too.
#include <algorithm>
#include <array>
#include <climits>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/signal_safe.h"
#include "base/posix/socket.h"
#include "base/posix/threads.h"

namespace farseal::posix {
namespace {

// The bytes that a call has moved, which are none if it should be repeated.
size_t moved_by(i64 result) {
  if (result < 0 && result != -EAGAIN && result != -EINTR) fail(std::strerror(static_cast<int>(-result)));
  return std::max<i64>(result, 0);
}

}  // namespace

Deadline::Deadline(u64 from_now_ns, int cancel)
    : at_ns_(from_now_ns > forever / 2 ? forever : monotonic_ns() + from_now_ns), cancel_(cancel) {}

int Deadline::left_ms() const {
  if (at_ns_ == forever) return -1;
  const u64 left_ns = at_ns_ - std::min(at_ns_, monotonic_ns());
  return static_cast<int>(std::min<u64>((left_ns + 999'999) / 1'000'000, INT_MAX));
}

Deadline Deadline::first_half() const {
  return Deadline(at_ns_ == forever ? forever : (at_ns_ - std::min(at_ns_, monotonic_ns())) / 2, cancel_);
}

void Deadline::wait_for(int descriptor, short events) const {
  std::array<pollfd, 2> watched{{{descriptor, events, 0}, {cancel_, POLLIN, 0}}};
  int ready = 0;
  do {
    ready = poll(watched.data(), watched.size(), left_ms());
  } while (ready < 0 && errno == EINTR);
  if (checked(ready, "wait") == 0) fail("no answer");
  if (watched[1].revents != 0) fail("cancelled");
}

void Deadline::pause(u64 sleep_ns) const {
  if (left_ms() == 0) fail("no answer");
  pollfd watched{cancel_, POLLIN, 0};
  const timespec length{static_cast<time_t>(sleep_ns / 1'000'000'000),
                        static_cast<long>(sleep_ns % 1'000'000'000)};
  if (ppoll(&watched, 1, &length, nullptr) > 0) fail("cancelled");
}

Descriptor connect_tcp(const SocketAddress& address, const Deadline& deadline) {
  Descriptor socket = start_connecting(address);
  deadline.wait_for(socket.get(), POLLOUT);
  finish_connecting(socket.get());
  return socket;
}

void send_all(int socket, std::span<const u8> bytes, const Deadline& deadline) {
  while (!bytes.empty()) {
    const size_t sent = moved_by(send_now(socket, bytes));
    if (sent == 0) deadline.wait_for(socket, POLLOUT);
    bytes = bytes.subspan(sent);
  }
}

void receive_exactly(int socket, std::span<u8> bytes, const Deadline& deadline) {
  while (!bytes.empty()) {
    deadline.wait_for(socket, POLLIN);
    const i64 received = receive_now(socket, bytes);
    if (received == 0) fail("the connection was closed");
    bytes = bytes.subspan(moved_by(received));
  }
}

}  // namespace farseal::posix
