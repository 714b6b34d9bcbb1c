#include "loadgen/native/own/socket_pool.h"

#include <sys/resource.h>

#include <algorithm>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "loadgen/native/timestamps.h"

namespace farseal::loadgen {
namespace {

// A socket rests while this many others are used, so that a second copy of its reply finds it idle.
constexpr size_t resting_sockets = 512;
constexpr size_t first_sockets = 2 * resting_sockets;
constexpr u64 other_descriptors = 128;  // are left for the rest of the process

void fail_unless_passing(const char* action) {
  if (errno == ECONNREFUSED) posix::fail("nothing listens there");
  // EMSGSIZE reports a smaller path, for which the kernel fragments the next try.
  if (errno != EAGAIN && errno != ENOBUFS && errno != EINTR && errno != EMSGSIZE) posix::checked(-1, action);
}

}  // namespace

SocketPool::SocketPool(int connected, const Settings& settings, ReplyLog& log)
    : settings_(settings),
      log_(log),
      peer_(posix::SocketAddress::of_peer(connected)),
      events_(posix::checked(epoll_create1(EPOLL_CLOEXEC), "watch sockets")),
      buffer_(64 * kib) {
  rlimit files{};
  posix::checked(getrlimit(RLIMIT_NOFILE, &files), "read the limit on open files");
  highest_descriptor_ = files.rlim_cur - std::min(other_descriptors, files.rlim_cur / 2);
  while (idle_.size() < first_sockets && add_socket()) continue;
  if (idle_.empty()) posix::fail("cannot open a socket: raise `ulimit -n`");
}

// The new socket is the next to be used. Once the process or the kernel has no more, the pool stops growing.
bool SocketPool::add_socket() {
  const size_t sockets = idle_.size() + waiting_.size();
  if (sockets >= settings_.most_sockets) return false;
  posix::Descriptor opened(socket(peer_.storage.ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int number = opened.get();
  if (number < 0 || static_cast<u64>(number) > highest_descriptor_ ||
      connect(number, peer_.get(), peer_.length) < 0) {
    settings_.most_sockets = sockets;
    return false;
  }
  const int on = 1;
  posix::checked(setsockopt(number, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on)), "turn on timestamps");
  Socket& added = idle_.emplace_front();
  added.descriptor = std::move(opened);
  added.place = idle_.begin();
  epoll_event event{.events = EPOLLIN, .data = {.ptr = &added}};
  posix::checked(epoll_ctl(events_.get(), EPOLL_CTL_ADD, number, &event), "watch a socket");
  return true;
}

// Age alone does not tell: a server that was stopped answers everything when it goes on.
bool SocketPool::can_give_up(const Socket& socket) const {
  return socket.request.id < newest_answered_id_ &&
         posix::monotonic_ns() - socket.sent_ns > settings_.hold_ns;
}

void SocketPool::release(Socket& socket) {
  socket.request.id = 0;
  idle_.splice(idle_.end(), waiting_, socket.place);
}

std::optional<u64> SocketPool::send(const apps::Request& request) {
  if (idle_.size() <= resting_sockets && !add_socket() && !waiting_.empty() && can_give_up(waiting_.front()))
    release(waiting_.front());
  if (idle_.empty()) return std::nullopt;
  Socket& socket = idle_.front();
  const std::span<const u8> payload = payload_of(request);
  const u64 sent_ns = posix::monotonic_ns();
  if (::send(socket.descriptor.get(), payload.data(), payload.size(), 0) < 0) {
    fail_unless_passing("send a request");
    return std::nullopt;
  }
  socket.request = request.header;
  socket.sent_ns = sent_ns;
  waiting_.splice(waiting_.end(), idle_, socket.place);
  return sent_ns;
}

void SocketPool::collect() {
  const int count = epoll_wait(events_.get(), ready_.data(), static_cast<int>(ready_.size()), 0);
  unread_ = std::span(ready_).first(static_cast<size_t>(std::max(count, 0)));
}

std::optional<SocketPool::Answer> SocketPool::next_answer() {
  while (!unread_.empty()) {
    Socket& socket = *static_cast<Socket*>(unread_.front().data.ptr);
    unread_ = unread_.subspan(1);
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(timespec))> control;
    iovec room{buffer_.data(), buffer_.size()};
    msghdr message{nullptr, 0, &room, 1, control.data(), control.size(), 0};
    const ssize_t bytes = recvmsg(socket.descriptor.get(), &message, 0);
    if (bytes < 0) {
      fail_unless_passing("receive a reply");
      continue;
    }
    Answer answer{socket.request, arrival_of(message)};
    if (answer.request.id != 0) {
      log_.keep(answer.request.id, std::span(buffer_).first(static_cast<size_t>(bytes)));
      newest_answered_id_ = std::max(newest_answered_id_, answer.request.id);
      release(socket);
    }
    return answer;
  }
  return std::nullopt;
}

double SocketPool::held_share() {
  do {
    while (next_answer()) continue;
    collect();
  } while (!unread_.empty());
  const auto held = std::ranges::count_if(waiting_, [&](const Socket& each) { return !can_give_up(each); });
  return static_cast<double>(held) / static_cast<double>(settings_.most_sockets);
}

void SocketPoolPort::collect() {
  pool_.collect();
  now_ns_ = posix::monotonic_ns();
}

void SocketPoolPort::flush() {
  for (const auto& [id, sent_ns] : unstamped_) loop_.stamp_sent(id, id, sent_ns);
  unstamped_.clear();
}

std::optional<u64> SocketPoolPort::send(std::span<const u8> packet, u64 /*tag*/) {
  apps::Request request;
  std::memcpy(&request, packet.data(), sizeof(request));
  const std::optional<u64> sent_ns = pool_.send(request);
  if (sent_ns) unstamped_.emplace_back(request.header.id, *sent_ns);
  return sent_ns;
}

std::optional<SocketPoolPort::Received> SocketPoolPort::receive(
    std::span<u8, fabric::max_packet_bytes> reply) {
  const std::optional<SocketPool::Answer> answer = pool_.next_answer();
  if (!answer) return std::nullopt;
  loop_.stamp_received(answer->request.id, answer->arrived_ns);
  return Received{write_verdict(answer->request, true, reply), answer->arrived_ns};
}

}  // namespace farseal::loadgen
