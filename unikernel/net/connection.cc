#include "unikernel/net/connection.h"

#include <algorithm>

#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

using namespace smoltcp;

constexpr u64 opening_ns = 30 * ns_per_second;
constexpr u64 lingering_ns = 60 * ns_per_second;  // with nothing acknowledged
constexpr u32 silence_s = 900;                    // with bytes outstanding; about as on Linux
// Only for the last acknowledgement or reset to leave. A whole TIME-WAIT would hold the buffers for too long.
constexpr u64 last_word_ns = 50 * ns_per_millisecond;

constinit List<Connection> connections;
constinit List<Listener> listeners;

}  // namespace

Connection* Connection::create(Endpoint local, Endpoint remote, size_t buffer_bytes, bool is_kernels) {
  void* place = heap_allocate(sizeof(Connection), is_kernels);
  if (place == nullptr) return nullptr;
  auto* connection = ::new (place) Connection;
  if (!connection->incoming_.resize(buffer_bytes, is_kernels) ||
      !connection->outgoing_.resize(buffer_bytes, is_kernels)) {
    delete connection;
    return nullptr;
  }
  connection->handle_ =
      smoltcp_tcp_create(stack(), lend(connection->incoming_.bytes()), lend(connection->outgoing_.bytes()));
  connection->local_ = local;
  connection->remote_ = remote;
  connection->is_kernels_ = is_kernels;
  connection->deadline_ = monotonic_ns() + opening_ns;
  connections.push_back(*connection);
  return connection;
}

Connection* Connection::call(Connection* fresh) {
  if (fresh == nullptr) return nullptr;
  smoltcp_tcp_connect(stack(), fresh->handle_, fresh->local_, fresh->remote_);  // a failure leaves it closed
  fresh->update();
  return fresh;
}

Connection* Connection::dial(Endpoint local, Endpoint remote) { return call(create(local, remote)); }

Connection* Connection::dial_for_kernel(Endpoint local, Endpoint remote, size_t buffer_bytes) {
  return call(create(local, remote, buffer_bytes, true));
}

void Connection::abandon(bool reset) {
  is_abandoned_ = true;
  if (handle_ == nullptr || is_closed()) return;
  deadline_ = monotonic_ns() + lingering_ns;
  (reset || received() > 0 ? smoltcp_tcp_reset : smoltcp_tcp_finish)(stack(), handle_);
}

size_t Connection::send(std::span<const u8> bytes) {
  if (room() == 0) return 0;
  const size_t sent = smoltcp_tcp_send(stack(), handle_, lend(bytes));
  status_.unacknowledged += sent;
  return sent;
}

void Connection::push() {
  if (handle_ == nullptr) return;
  const u64 now = monotonic_ns();
  const u64 next = smoltcp_tcp_transmit(stack(), handle_, now);
  update();
  watch_progress(now);
  finish_transmitting(is_closed() ? now : std::min(next, stalls_at_ns_));
}

size_t Connection::peek(std::span<u8> bytes) {
  if (status_.received > 0) return smoltcp_tcp_peek(stack(), handle_, lend(bytes));
  const size_t count = std::min(bytes.size(), leftover_.size());
  std::copy_n(leftover_.begin(), count, bytes.begin());
  return count;
}

void Connection::consume(size_t bytes) {
  consumed_ += bytes;
  if (status_.received > 0) smoltcp_tcp_consume(stack(), handle_, bytes);
  leftover_ = leftover_.subspan(std::min(bytes, leftover_.size()));
  update();
}

bool Connection::receive_whole(std::span<u8> bytes) {
  if (received() < bytes.size()) return false;
  consume(peek(bytes));
  return true;
}

void Connection::finish() {
  if (handle_ != nullptr) smoltcp_tcp_finish(stack(), handle_);
}

void Connection::tune(bool no_delay, u32 probe_s, u32 give_up_s) {
  no_delay_ = no_delay;
  probe_s_ = probe_s;
  give_up_s_ = give_up_s;
  apply_tuning();
}

// smoltcp's time limit holds for an idle connection too, so without keep-alives it is set only in a stall.
void Connection::apply_tuning() {
  const u32 give_up_s = give_up_s_ == 0 && is_stalled_ ? silence_s : give_up_s_;
  if (handle_ != nullptr) smoltcp_tcp_tune(stack(), handle_, no_delay_, probe_s_, give_up_s);
}

void Connection::watch_progress(u64 now) {
  const bool waits = !is_closed() && (is_opening() || status_.unacknowledged > 0);
  if (!waits || stalls_at_ns_ == never) {
    stalls_at_ns_ = waits ? now + neighbour_patience_ns : never;
    if (std::exchange(is_stalled_, false)) apply_tuning();
  } else if (now >= stalls_at_ns_) {
    stalls_at_ns_ = now + neighbour_patience_ns;
    ask_the_way_to(remote_.address);
    if (!std::exchange(is_stalled_, true)) apply_tuning();
  }
}

void Connection::update() {
  if (handle_ == nullptr) return;
  const TcpStatus old = std::exchange(status_, smoltcp_tcp_status(stack(), handle_));
  peer_has_finished_ |= status_.peer_has_finished;
  if (!was_open_ && (status_.phase == Phase::open || status_.received > 0 || peer_has_finished_)) {
    was_open_ = true;
    if (!is_abandoned_) deadline_ = never;
  }
  if (status_.unacknowledged < old.unacknowledged) stalls_at_ns_ = never;
  if (is_abandoned_ && status_.unacknowledged < old.unacknowledged) deadline_ = monotonic_ns() + lingering_ns;
  if (is_closed() && old.phase != status_.phase) deadline_ = monotonic_ns() + last_word_ns;
  if (status_.phase == Phase::time_wait) set_unread_bytes_aside();
}

// smoltcp would drop them at the end of TIME-WAIT. The other buffer is free by now.
void Connection::set_unread_bytes_aside() {
  if (status_.received == 0) return;
  leftover_ = outgoing_.bytes().first(smoltcp_tcp_peek(stack(), handle_, lend(outgoing_.bytes())));
  smoltcp_tcp_consume(stack(), handle_, std::exchange(status_.received, 0));
}

void Connection::retire() {
  if (handle_ == nullptr) return;
  set_unread_bytes_aside();
  smoltcp_destroy(stack(), std::exchange(handle_, nullptr));
  status_.phase = Phase::closed;
  deadline_ = never;
}

void Connection::keep_time(u64 now) {
  update();
  watch_progress(now);
  const bool is_unheard = is_abandoned_ && !is_closed() && received() > 0;
  if (status_.phase == Phase::listening || (is_closed() && (status_.remote.port == 0 || now >= deadline_))) {
    retire();
  } else if (now >= deadline_ || is_unheard) {
    timed_out_ = true;
    smoltcp_tcp_reset(stack(), handle_);
    update();
  }
  if (listener_ != nullptr && !was_open_ && handle_ == nullptr) {
    std::exchange(listener_, nullptr)->waiting_.remove(*this);
    is_abandoned_ = true;
  }
}

u64 Connection::sweep(u64 now) {
  u64 next = never;
  for (Connection& connection : connections) {
    connection.keep_time(now);
    const bool is_resetting = connection.timed_out_ && connection.handle_ != nullptr;
    next = std::min({next, is_resetting ? now : connection.deadline_, connection.stalls_at_ns_});
    if (!connection.is_abandoned_ || connection.handle_ != nullptr) continue;
    connections.remove(connection);
    delete &connection;
  }
  return next;
}

bool Connection::uses_port(u16 port) {
  return connections.find([=](const Connection& each) { return each.local_.port == port; }) != nullptr;
}

u64 Connection::finish_programs() {
  u64 unacknowledged = 0;
  for (Connection& connection : connections) {
    if (connection.is_kernels_ || connection.is_closed() || is_own(connection.remote_.address)) continue;
    connection.finish();
    unacknowledged += connection.status_.unacknowledged;
  }
  return unacknowledged;
}

void Listener::open(Endpoint local, u32 backlog) {
  local_ = local;
  backlog_ = backlog;
  if (!is_open()) listeners.push_back(*this);
}

void Listener::close() {
  listeners.remove(*this);
  while (Connection* connection = waiting_.pop_front()) {
    connection->listener_ = nullptr;
    connection->abandon(true);
  }
}

u64 Listener::ever_ready() const {
  u64 count = accepted_;
  for (const Connection& connection : waiting_) count += connection.was_open() ? 1 : 0;
  return count;
}

Connection* Listener::accept() {
  Connection* connection = waiting_.find([](const Connection& each) { return each.was_open(); });
  if (connection == nullptr) return nullptr;
  waiting_.remove(*connection);
  connection->listener_ = nullptr;
  ++accepted_;
  return connection;
}

bool prepare_to_answer(Endpoint local, Endpoint remote) {
  Listener* listener = listeners.find([=](const Listener& each) {
    return each.local_.port == local.port &&
           (each.local_.address == 0 || each.local_.address == local.address);
  });
  if (listener == nullptr) return true;
  Connection* known = connections.find([=](const Connection& each) {
    return each.handle_ != nullptr && each.local_ == local && each.remote_ == remote;
  });
  if (known != nullptr && !known->is_closed()) return true;
  if (known != nullptr) known->retire();

  if (listener->waiting_.size() > listener->backlog_) return false;
  Connection* connection = Connection::create(local, remote);
  if (connection == nullptr) return false;
  smoltcp_tcp_listen(stack(), connection->handle_, local);
  connection->listener_ = listener;
  listener->waiting_.push_back(*connection);
  return true;
}

}  // namespace farseal::kernel
