#include "unikernel/net/connection.h"

#include <algorithm>

#include "unikernel/net/card.h"
#include "unikernel/net/listener.h"
#include "unikernel/net/neighbours.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

using namespace smoltcp;

constexpr u64 opening_ns = 30 * ns_per_second;
constexpr u64 lingering_ns = 60 * ns_per_second;  // with nothing acknowledged
constexpr u32 usual_silence_s = 900;              // with bytes outstanding; about as on Linux
// Only for the last acknowledgement or reset to leave. A whole TIME-WAIT would hold the buffers for too long.
constexpr u64 last_word_ns = 50 * ns_per_millisecond;

constinit std::array<List<Connection>, 4096> table;
constinit List<Connection, &Connection::in_work> with_work;
constinit Deadlines<Connection> deadlines;
u64 table_key;

List<Connection>& bucket_of(const IpEndpoint& local, const IpEndpoint& remote) {
  if (table_key == 0) table_key = random_word() | 1;
  return table[hash_of(local.port, remote, table_key) % table.size()];
}

bool is_call(const Packet& segment) {
  constexpr u32 syn = 0x02;
  constexpr u32 syn_reset_and_ack = 0x16;
  return (number_at(segment.payload, 13, 1) & syn_reset_and_ack) == syn;
}

}  // namespace

Connection* Connection::create(const IpEndpoint& local, const IpEndpoint& remote, size_t buffer_bytes,
                               bool is_kernels) {
  void* place = heap_allocate(sizeof(Connection), is_kernels);
  if (place == nullptr) return nullptr;
  auto* connection = ::new (place) Connection;
  if (!connection->incoming_.resize(buffer_bytes, is_kernels) ||
      !connection->outgoing_.resize(buffer_bytes, is_kernels)) {
    delete connection;
    return nullptr;
  }
  connection->handle_ =
      smoltcp_tcp_create(lend(connection->incoming_.bytes()), lend(connection->outgoing_.bytes()), &local);
  connection->local_ = local;
  connection->remote_ = remote;
  connection->is_kernels_ = is_kernels;
  connection->deadline_ = monotonic_ns() + opening_ns;
  bucket_of(local, remote).push_back(*connection);
  connection->note_work();
  return connection;
}

Connection* Connection::call(Connection* fresh) {
  if (fresh == nullptr) return nullptr;
  fresh->claim_.share({Protocol::tcp, fresh->local_, false, true, true});
  smoltcp_tcp_connect(stack(), fresh->handle_, &fresh->remote_);
  fresh->update();
  return fresh;
}

Connection* Connection::dial(const IpEndpoint& local, const IpEndpoint& remote) {
  return call(create(local, remote));
}

Connection* Connection::dial_for_kernel(Endpoint local, Endpoint remote, size_t buffer_bytes) {
  return call(create(IpEndpoint::v4(local), IpEndpoint::v4(remote), buffer_bytes, true));
}

void Connection::note_work() {
  if (!in_work.is_listed) with_work.push_back(*this);
}

void Connection::abandon(bool reset) {
  is_abandoned_ = true;
  observer = nullptr;
  note_work();
  if (handle_ == nullptr || is_closed()) return;
  deadline_ = monotonic_ns() + lingering_ns;
  (reset || received() > 0 ? smoltcp_tcp_reset : smoltcp_tcp_finish)(handle_);
}

size_t Connection::send(std::span<const u8> bytes) {
  if (room() == 0) return 0;
  const size_t sent = smoltcp_tcp_send(handle_, lend(bytes));
  status_.unacknowledged += sent;
  note_work();
  return sent;
}

void Connection::push() {
  pump_network_by(serve(monotonic_ns()));
  flush_frames();
}

size_t Connection::peek(std::span<u8> bytes) {
  if (status_.received > 0) return smoltcp_tcp_peek(handle_, lend(bytes));
  const size_t count = std::min(bytes.size(), leftover_.size());
  std::copy_n(leftover_.begin(), count, bytes.begin());
  return count;
}

void Connection::consume(size_t bytes) {
  consumed_ += bytes;
  if (status_.received > 0) smoltcp_tcp_consume(handle_, bytes);
  leftover_ = leftover_.subspan(std::min(bytes, leftover_.size()));
  update();
  note_work();
}

bool Connection::receive_whole(std::span<u8> bytes) {
  if (received() < bytes.size()) return false;
  consume(peek(bytes));
  return true;
}

void Connection::finish() {
  if (handle_ != nullptr) smoltcp_tcp_finish(handle_);
  note_work();
}

void Connection::tune(bool no_delay, u32 probe_s, u32 give_up_s) {
  tuning_ = {probe_s, give_up_s, tuning_.hop_limit, no_delay};
  apply_tuning();
}

void Connection::set_limits(u8 hop_limit, u32 silence_s) {
  silence_s_ = silence_s;
  tuning_.hop_limit = hop_limit;
  apply_tuning();
}

// smoltcp's time limit holds for an idle connection too, so without keep-alives it is set only in a stall.
void Connection::apply_tuning() {
  Tuning tuning = tuning_;
  if (is_stalled_ && silence_s_ != 0) tuning.give_up_s = silence_s_;
  if (is_stalled_ && tuning.give_up_s == 0) tuning.give_up_s = usual_silence_s;
  if (handle_ != nullptr) smoltcp_tcp_tune(handle_, tuning);
  note_work();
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
  const TcpStatus old = std::exchange(status_, smoltcp_tcp_status(handle_));
  peer_has_finished_ |= status_.peer_has_finished;
  if (!was_open_ && (status_.phase == Phase::open || status_.received > 0 || peer_has_finished_)) {
    was_open_ = true;
    if (!is_abandoned_) deadline_ = never;
    if (listener_ != nullptr) listener_->note_open(*this);
  }
  if (status_.unacknowledged < old.unacknowledged) stalls_at_ns_ = never;
  if (is_abandoned_ && status_.unacknowledged < old.unacknowledged) deadline_ = monotonic_ns() + lingering_ns;
  if (is_closed() && old.phase != status_.phase) deadline_ = monotonic_ns() + last_word_ns;
  if (status_.phase == Phase::time_wait) set_unread_bytes_aside();
}

// smoltcp would drop them at the end of TIME-WAIT. The other buffer is free by now.
void Connection::set_unread_bytes_aside() {
  if (status_.received == 0) return;
  leftover_ = outgoing_.bytes().first(smoltcp_tcp_peek(handle_, lend(outgoing_.bytes())));
  smoltcp_tcp_consume(handle_, std::exchange(status_.received, 0));
}

void Connection::retire() {
  if (handle_ == nullptr) return;
  set_unread_bytes_aside();
  smoltcp_tcp_destroy(std::exchange(handle_, nullptr));
  bucket_of(local_, remote_).remove(*this);
  claim_.release();
  note_work();
  status_.phase = Phase::closed;
  deadline_ = never;
}

void Connection::fail(int error) {
  failure_ = error;
  smoltcp_tcp_reset(handle_);
  update();
  note_work();
}

void Connection::keep_time(u64 now) {
  const bool was_closed = is_closed();
  update();
  // Nothing but smoltcp's time limit closes a connection whose peer has said nothing.
  if (!std::exchange(has_heard_, false) && is_closed() && !was_closed) failure_ = ETIMEDOUT;
  watch_progress(now);
  const bool is_unheard = is_abandoned_ && !is_closed() && received() > 0;
  if (status_.phase == Phase::listening || (is_closed() && (!status_.has_more_to_say || now >= deadline_))) {
    retire();
  } else if (now >= deadline_ || is_unheard) {
    fail(ETIMEDOUT);
  }
  if (listener_ != nullptr && !was_open_ && handle_ == nullptr) listener_->drop(*this);
}

// Returns when it is next to be served.
u64 Connection::serve(u64 now) {
  with_work.remove(*this);
  const u64 transmit_ns = handle_ != nullptr ? smoltcp_tcp_transmit(stack(), handle_, now) : never;
  keep_time(now);
  refresh_later(observer);
  if (on_news != nullptr) std::exchange(on_news, nullptr)();
  const u64 next = handle_ != nullptr ? std::min({transmit_ns, deadline_, stalls_at_ns_}) : never;
  next <= now ? note_work() : deadlines.set(*this, next, now);
  return in_work.is_listed ? now : next;
}

u64 Connection::sweep(u64 now) {
  deadlines.take_due(now, [](Connection& connection) { connection.note_work(); });
  for (size_t left = with_work.size(); left > 0; --left) {
    Connection& connection = *with_work.front();
    connection.serve(now);
    if (connection.is_abandoned_ && connection.handle_ == nullptr) {
      with_work.remove(connection);
      deadlines.remove(connection);
      delete &connection;
    }
  }
  return with_work.empty() ? deadlines.earliest_ns() : now;
}

Connection* Connection::find(const IpEndpoint& local, const IpEndpoint& remote) {
  return bucket_of(local, remote).find([&](const Connection& each) {
    return each.remote_ == remote && each.local_ == local;
  });
}

void Connection::receive(const Packet& segment, u64 now) {
  // No TCP sends IPv6's options, so smoltcp need not be shown a stranger's.
  if (!segment.source.is_v4() &&
      segment.whole.size() != header_bytes(segment, false) + segment.payload.size())
    return;
  const IpEndpoint local = segment.to();
  const IpEndpoint remote = segment.from();
  Connection* connection = find(local, remote);
  if (const PortClaim* claim =
          is_call(segment) ? PortClaim::best_receiver(Protocol::tcp, local, remote) : nullptr) {
    if (connection != nullptr) connection->update();
    if (connection != nullptr && connection->is_closed()) std::exchange(connection, nullptr)->retire();
    if (connection == nullptr) connection = claim->listener->answer(local, remote);
    if (connection == nullptr) return;  // the caller will try again
  }
  smoltcp_tcp_receive(stack(), connection != nullptr ? connection->handle_ : nullptr, lend(segment.whole),
                      now);
  if (connection == nullptr) return;
  connection->has_heard_ = true;
  connection->note_work();
}

// As on Linux, only a call gives up. The kernel's own have their own patience.
void Connection::hear_unreachable(const Packet& segment, int error) {
  Connection* connection = find(segment.from(), segment.to());
  if (connection != nullptr && connection->is_opening() && !connection->is_kernels_) connection->fail(error);
}

void Connection::lose_address(const IpAddress& address) {
  for (const List<Connection>& bucket : table) {
    for (Connection& connection : bucket) {
      if (connection.local_.address == address && !connection.is_closed()) connection.fail(ECONNABORTED);
    }
  }
}

u64 Connection::finish_programs() {
  u64 unacknowledged = 0;
  for (const List<Connection>& bucket : table) {
    for (Connection& connection : bucket) {
      if (connection.is_kernels_ || connection.is_closed()) continue;
      connection.finish();
      unacknowledged += connection.status_.unacknowledged;
    }
  }
  return unacknowledged;
}

}  // namespace farseal::kernel
