#include "loadgen/native/tcp_client.h"

#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "loadgen/native/timestamps.h"

namespace farseal::loadgen {
namespace {

constexpr size_t read_bytes = 64 * kib;
// Beyond what the kernel has taken. A connection with this much unsent gets no further request.
constexpr size_t most_unsent_bytes = 16 * kib;
// Requests that come due wait while replies are read, so only this many connections are read at a time.
constexpr int reads_per_collect = 16;
constexpr int connect_timeout_ms = 10'000;
constexpr u64 long_rest_ns = 500'000'000;  // servers count their idle timeouts in seconds

bool is_ready(int descriptor, short events, int timeout_ms) {
  pollfd wanted{.fd = descriptor, .events = events, .revents = 0};
  return poll(&wanted, 1, timeout_ms) > 0;
}

}  // namespace

TcpClient::TcpClient(int connected, size_t connections, StreamProtocol& protocol)
    : protocol_(protocol),
      depth_(protocol.depth()),
      peer_(posix::SocketAddress::of_peer(connected)),
      events_(posix::checked(epoll_create1(EPOLL_CLOEXEC), "watch connections")),
      connections_(connections),
      buffer_(read_bytes) {
  // One at a time, since a burst would overflow a short backlog.
  for (Connection& connection : connections_) {
    open(connection);
    if (!is_ready(connection.socket.get(), POLLOUT, connect_timeout_ms))
      posix::fail("it took only ", idle_.size(), " connections: lower --connections");
    idle_.push_back(&connection);
  }
  flush();
}

void TcpClient::open(Connection& connection) {
  connection.socket = posix::start_connecting(peer_);
  const int socket = connection.socket.get();
  const int on = 1;
  posix::checked(setsockopt(socket, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on)), "turn on timestamps");
  epoll_event event{.events = EPOLLIN, .data = {.ptr = &connection}};
  posix::checked(epoll_ctl(events_.get(), EPOLL_CTL_ADD, socket, &event), "watch a connection");
  if (!connection.conversation) connection.conversation = protocol_.converse();
  connection.output.clear();
  connection.conversation->greet(connection.output);
  connection.rests_since_ns = connection.output.empty() ? posix::monotonic_ns() : 0;
  note_output(connection);
}

void TcpClient::unwatch(Connection& connection) {
  // A child between fork and exec may hold the socket too, and closing alone would then leave it watched.
  epoll_ctl(events_.get(), EPOLL_CTL_DEL, connection.socket.get(), nullptr);
  connection.socket = {};
}

void TcpClient::close(Connection& connection) {
  if (connection.open_requests > 0) posix::fail("it closed a connection that had unanswered requests");
  unwatch(connection);
  connection.conversation.reset();
  connection.output.clear();
  connection.input.clear();
  connection.unheard.clear();
}

TcpClient::Connection* TcpClient::choose() {
  if (!idle_.empty()) {
    Connection* idle = idle_.front();
    idle_.pop_front();
    return idle;
  }
  if (open_requests_ / connections_.size() >= depth_) return nullptr;
  const auto has_room = [&](const Connection& connection) {
    return connection.open_requests < depth_ && connection.output.size() < most_unsent_bytes;
  };
  const auto is_underused = [&](const Connection& connection) {
    return connection.open_requests * connections_.size() <= open_requests_;
  };
  // Joining a write that is about to be made saves a system call at each end.
  for (Connection* connection : unsent_) {
    if (has_room(*connection) && is_underused(*connection)) return connection;
  }
  Connection* any = nullptr;
  for (size_t tried = 0; tried < connections_.size(); ++tried) {
    Connection& next = connections_[turn_++ % connections_.size()];
    if (!has_room(next)) continue;
    if (is_underused(next)) return &next;
    any = &next;
  }
  return any;
}

bool TcpClient::ask(const apps::Request& request, u64 now_ns) {
  Connection* connection = choose();
  if (connection == nullptr) return false;
  if (!connection->conversation) open(*connection);
  const bool has_rested = connection->open_requests == 0 && connection->rests_since_ns != 0 &&
                          now_ns > connection->rests_since_ns + long_rest_ns;
  ++connection->open_requests;
  ++open_requests_;
  const size_t start = connection->output.size();
  connection->conversation->ask(request, connection->output);
  if (has_rested || !connection->unheard.empty()) connection->unheard.append(connection->output, start);
  note_output(*connection);
  return true;
}

void TcpClient::note_output(Connection& connection) {
  if (!connection.output.empty() && !std::exchange(connection.is_in_unsent, true))
    unsent_.push_back(&connection);
}

void TcpClient::flush() {
  std::erase_if(unsent_,
                [&](Connection* connection) { return !(connection->is_in_unsent = !write(*connection)); });
}

// Returns whether nothing is left to write.
bool TcpClient::write(Connection& connection) {
  std::string& output = connection.output;
  if (output.empty()) return true;
  const ssize_t sent = send(connection.socket.get(), output.data(), output.size(), MSG_NOSIGNAL);
  if (sent >= 0) {
    output.erase(0, static_cast<size_t>(sent));
  } else if (errno == EPIPE || errno == ECONNRESET) {
    output.clear();  // reading finds the end, after any last words of the server's
  } else if (errno != EAGAIN && errno != EINTR) {
    posix::fail("it went away: ", std::strerror(errno));
  }
  return output.empty();
}

void TcpClient::collect() {
  std::array<epoll_event, reads_per_collect> events;
  const int count = epoll_wait(events_.get(), events.data(), reads_per_collect, 0);
  for (const epoll_event& event : std::span(events).first(static_cast<size_t>(std::max(count, 0))))
    read(*static_cast<Connection*>(event.data.ptr));
}

void TcpClient::read(Connection& connection) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(timespec))> control;
  iovec room{buffer_.data(), buffer_.size()};
  msghdr message{};
  message.msg_iov = &room;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  const ssize_t received = recvmsg(connection.socket.get(), &message, 0);
  if (received < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (received <= 0) return end(connection, received < 0 ? errno : 0);

  const u64 arrived_ns = arrival_of(message);
  connection.unheard.clear();
  connection.rests_since_ns = arrived_ns;
  std::string_view input(buffer_.data(), static_cast<size_t>(received));
  const bool is_continued = !connection.input.empty();
  if (is_continued) input = connection.input.append(input);
  while (!input.empty()) {
    const Conversation::Heard heard = connection.conversation->hear(input, connection.output);
    if (heard.verdict) answer(connection, *heard.verdict, arrived_ns);
    if (heard.hang_up) return close(connection);
    if (heard.bytes == 0) break;
    input.remove_prefix(heard.bytes);
  }
  if (is_continued) {
    connection.input.erase(0, connection.input.size() - input.size());
  } else {
    connection.input = input;
  }
  note_output(connection);
}

void TcpClient::answer(Connection& connection, const Conversation::Verdict& verdict, u64 arrived_ns) {
  answers_.push_back({verdict, arrived_ns});
  --open_requests_;
  if (--connection.open_requests == 0) idle_.push_back(&connection);
}

void TcpClient::end(Connection& connection, int error) {
  if (error != 0 && error != ECONNRESET && error != EPIPE)
    posix::fail("it went away: ", std::strerror(error));
  if (!connection.unheard.empty() && connection.input.empty()) {
    unwatch(connection);
    open(connection);
    connection.output += std::exchange(connection.unheard, {});
    return note_output(connection);
  }
  if (connection.open_requests > 0) {
    if (const auto verdict = connection.conversation->hear_end(connection.input))
      answer(connection, *verdict, posix::monotonic_ns());
  }
  close(connection);
}

std::optional<TcpClient::Answer> TcpClient::next_answer() {
  if (answers_.empty()) return std::nullopt;
  const Answer oldest = answers_.front();
  answers_.pop_front();
  return oldest;
}

size_t TcpClient::drain(int timeout_ms) {
  const u64 deadline_ns = posix::monotonic_ns() + static_cast<u64>(timeout_ms) * 1'000'000;
  while (open_requests_ > 0 && posix::monotonic_ns() < deadline_ns) {
    flush();
    if (is_ready(events_.get(), POLLIN, 1)) collect();
  }
  answers_.clear();
  return open_requests_;
}

bool TcpClient::hang_up(int timeout_ms) {
  const auto is_open = [](const Connection& connection) { return connection.socket.get() >= 0; };
  for (const Connection& connection : connections_) {
    if (is_open(connection)) shutdown(connection.socket.get(), SHUT_WR);
  }
  for (Connection& connection : connections_) {
    while (is_open(connection) && is_ready(connection.socket.get(), POLLIN, timeout_ms)) {
      if (recv(connection.socket.get(), buffer_.data(), buffer_.size(), 0) <= 0) unwatch(connection);
    }
    if (is_open(connection)) return false;
  }
  return true;
}

}  // namespace farseal::loadgen
