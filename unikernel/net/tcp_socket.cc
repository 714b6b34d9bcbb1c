#include <netinet/in.h>

#include "unikernel/net/internet_socket.h"
#include "unikernel/net/listener.h"
#include "unikernel/net/loopback_stream.h"
#include "unikernel/net/outbound.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {
namespace {

class TcpSocket final : public InternetSocket {
 public:
  explicit TcpSocket(int socket_domain) : InternetSocket(socket_domain, SOCK_STREAM, IPPROTO_TCP) {}
  ~TcpSocket() override;

  i64 connect(const SocketAddress& address) override;
  i64 listen(u32 backlog) override;
  i64 accept(Ref<Socket>& accepted) override;
  i64 shut_down(bool reading, bool writing) override;
  i64 read(Transfer& transfer) override;
  i64 write(Transfer& transfer) override;

  SocketAddress own_name() override {
    return spell(stream_ != nullptr ? stream_->local : claim.binding.local);
  }
  bool is_connected() const override { return state().was_open && !state().is_closed; }
  SocketAddress last_peer_name() override { return spell(stream_->remote); }
  bool has_port() const override { return claim.is_held() || stream_ != nullptr; }
  bool is_listening() const override { return claim.listener != nullptr; }
  int buffer_bytes(bool sending) const override {
    const int wanted = Socket::buffer_bytes(sending);
    return stream_ != nullptr ? stream_->fixed_buffer_bytes().value_or(wanted) : wanted;
  }
  int take_error() override;
  void keep_error(int error) override;
  void apply_options() override;
  std::optional<u64> unread_bytes() override {
    return is_listening() ? std::nullopt : std::optional(state().received);
  }
  u64 unsent_bytes() override {
    const NetworkLocked locked;
    return stream_ != nullptr ? stream_->unacknowledged() : 0;
  }

 private:
  Reading look() override;
  // That of a closed connection, if there is none.
  TcpStream::State state() const;
  TcpStream::State refreshed_state();

  // These need the network's lock.
  i64 dial(const IpEndpoint& remote);
  TcpStream* call_this_machine(const IpEndpoint& local, const IpEndpoint& remote);
  void let_callers_in();
  void adopt(TcpStream& stream);
  void drop_stream(bool reset);
  void stop_listening();

  TcpStream* stream_ = nullptr;
  Listener listener_{*this};
  // Calls from this machine: those in the backlog, and those that wait for a place in it.
  List<LoopbackStream> let_in_;
  List<LoopbackStream> knocking_;
  u64 ever_let_in_ = 0;
  Turnstile reading_;
  Turnstile writing_;
  bool connect_has_returned_ = false;
  bool error_was_told_ = false;
  bool reads_no_more_ = false;
  bool writes_no_more_ = false;
};

TcpSocket::~TcpSocket() {
  const NetworkLocked locked;
  stop_listening();
  drop_stream(options.lingering.l_onoff != 0 && options.lingering.l_linger == 0);
}

void TcpSocket::adopt(TcpStream& stream) {
  stream_ = &stream;
  error_was_told_ = false;
  stream.adopt(*this);
  apply_options();
  refresh();
}

void TcpSocket::drop_stream(bool reset) {
  TcpStream* stream = std::exchange(stream_, nullptr);
  if (stream != nullptr) stream->abandon(reset);
  delete stream;
}

void TcpSocket::stop_listening() {
  if (std::exchange(claim.listener, nullptr) == nullptr) return;
  for (List<LoopbackStream>* callers : {&let_in_, &knocking_}) {
    while (LoopbackStream* stream = callers->pop_front()) {
      stream->abandon(true);
      delete stream;
    }
  }
  listener_.close();
  pump_network();
}

void TcpSocket::let_callers_in() {
  while (!knocking_.empty() && (let_in_.size() <= listener_.backlog || !knocking_.front()->has_peer())) {
    LoopbackStream* stream = knocking_.pop_front();
    if (!stream->has_peer()) {
      delete stream;
      continue;
    }
    let_in_.push_back(*stream);
    ++ever_let_in_;
    stream->let_in();
  }
  refresh();
}

TcpStream* TcpSocket::call_this_machine(const IpEndpoint& local, const IpEndpoint& remote) {
  auto* stream = new LoopbackStream(local, remote);
  if (stream == nullptr) return nullptr;
  const PortClaim* found = PortClaim::best_receiver(Protocol::tcp, remote, local);
  if (found == nullptr) {
    stream->refuse();
    return stream;
  }
  auto* called = new LoopbackStream(remote, local);
  if (called == nullptr) {
    delete stream;
    return nullptr;
  }
  auto& server = static_cast<TcpSocket&>(found->listener->observer);
  called->tune(server.options);
  stream->call(*called);
  server.knocking_.push_back(*called);
  server.let_callers_in();
  return stream;
}

i64 TcpSocket::dial(const IpEndpoint& remote) {
  const bool stays = is_own(remote.address);
  if (!stays && (!remote.address.is_unicast() || is_broadcast(remote.address) || !may_connect_to(remote)))
    return -ENETUNREACH;
  if (!claim_any_port()) return -EADDRNOTAVAIL;
  const IpEndpoint local{source_towards(remote.address), claim.binding.local.port};
  if (!stays && Connection::find(local, remote) != nullptr) return -EADDRNOTAVAIL;
  Connection* connection = stays ? nullptr : Connection::dial(local, remote);
  TcpStream* stream = stays                   ? call_this_machine(local, remote)
                      : connection != nullptr ? stream_over(*connection)
                                              : nullptr;
  if (stream == nullptr) return -ENOBUFS;
  adopt(*stream);
  notify(watchers,
         events());  // a call within this machine may have ended, with the socket writable throughout
  return -EINPROGRESS;
}

i64 TcpSocket::connect(const SocketAddress& address) {
  const NetworkLocked locked;
  const TcpStream::State now = refreshed_state();
  if (is_listening()) return -EISCONN;
  if (now.is_opening) return -EALREADY;
  if (now.was_open) return std::exchange(connect_has_returned_, true) ? -EISCONN : 0;
  if (stream_ != nullptr) {
    const int failure = take_error();
    drop_stream(true);
    return failure != 0 ? -failure : -ECONNABORTED;
  }
  if (family_of(address) == AF_UNSPEC) return 0;
  IpEndpoint remote;
  const i64 error = parse_remote(address, remote);
  return error != 0 ? error : dial(remote);
}

i64 TcpSocket::listen(u32 backlog) {
  const NetworkLocked locked;
  if (stream_ != nullptr) return -EINVAL;
  if (!is_listening() && (!claim_any_port() || claim.has_rival())) return -EADDRINUSE;
  listener_.backlog = backlog;
  if (std::exchange(claim.listener, &listener_) == nullptr) announce();
  let_callers_in();
  return 0;
}

i64 TcpSocket::accept(Ref<Socket>& accepted) {
  const NetworkLocked locked;
  refresh();
  if (!is_listening()) return -EINVAL;
  if (!listener_.has_ready() && let_in_.empty()) return -EAGAIN;
  const Ref<TcpSocket> socket = new TcpSocket(domain);
  // Neither kind of caller can keep the other waiting.
  const bool is_remotes_turn = listener_.has_ready() && (let_in_.empty() || random_word() % 2 == 0);
  TcpStream* stream = !socket           ? nullptr
                      : is_remotes_turn ? stream_over(*listener_.accept())
                                        : let_in_.pop_front();
  if (stream == nullptr) return -ENOBUFS;
  socket->connect_has_returned_ = true;
  socket->options = options;
  socket->adopt(*stream);
  accepted = socket.get();
  let_callers_in();
  return 0;
}

i64 TcpSocket::shut_down(bool reading, bool writing) {
  const NetworkLocked locked;
  const TcpStream::State now = state();
  if (is_listening()) {
    if (reading) stop_listening();
  } else if (now.is_opening) {
    drop_stream(true);
  } else if (now.is_closed) {
    return -ENOTCONN;
  } else {
    reads_no_more_ |= reading;
    writes_no_more_ |= writing;
    if (writing) stream_->finish();
  }
  refresh();
  return 0;
}

TcpStream::State TcpSocket::state() const {
  const NetworkLocked locked;
  TcpStream::State now = stream_ != nullptr ? stream_->state() : TcpStream::State{.is_closed = true};
  if (error_was_told_) now.error = 0;
  return now;
}

TcpStream::State TcpSocket::refreshed_state() {
  const NetworkLocked locked;
  refresh();
  return state();
}

int TcpSocket::take_error() {
  const int failure = state().error;
  error_was_told_ |= failure != 0;
  return failure;
}

// Only the connection's own error need be kept: after any other, the bytes are still there to be read.
void TcpSocket::keep_error(int error) {
  const NetworkLocked locked;
  if (stream_ != nullptr && stream_->state().error == error) error_was_told_ = false;
}

void TcpSocket::apply_options() {
  const NetworkLocked locked;
  InternetSocket::apply_options();
  if (stream_ != nullptr) stream_->tune(options);
}

InternetSocket::Reading TcpSocket::look() {
  if (is_listening())
    return {listener_.has_ready() || !let_in_.empty() ? readable : 0, listener_.ever_ready() + ever_let_in_};
  if (stream_ == nullptr) return {writable | POLLHUP, 0};
  const TcpStream::State now = state();
  const bool nothing_more_comes = now.is_closed || reads_no_more_ || now.peer_has_finished;
  u32 events = now.error != 0 ? POLLERR : 0;
  if (nothing_more_comes) events |= readable | POLLRDHUP;
  if (now.received > 0) events |= readable;
  if (now.is_closed || writes_no_more_ || now.room > now.capacity / 4) events |= writable;
  if (now.is_closed || (nothing_more_comes && writes_no_more_)) events |= POLLHUP;
  // The stream's end is news even to a reader that has yet to take what came before it.
  return {events, now.ever_received + (nothing_more_comes ? 1 : 0)};
}

i64 TcpSocket::read(Transfer& transfer) {
  const Turn turn(reading_);
  if (state().received == 0) poll_network();
  const TcpStream::State now = refreshed_state();
  if (stream_ == nullptr) return -ENOTCONN;
  if (transfer.left() == 0) return 0;
  const bool peeks_at_all = (~transfer.flags & (MSG_PEEK | MSG_WAITALL)) == 0 && may_wait(transfer);
  const size_t wanted = peeks_at_all ? transfer.left() : 1;
  if (now.received < wanted && !now.is_closed && !reads_no_more_ && !now.peer_has_finished) return -EAGAIN;
  // An error waits for a call that has no bytes to report.
  if (now.received == 0) return now.peer_has_finished || transfer.done() > 0 ? 0 : -take_error();
  for (const size_t end = transfer.done() + std::min(now.received, transfer.left()); transfer.done() < end;) {
    const size_t before = transfer.done();
    if ((transfer.flags & MSG_TRUNC) != 0) {
      transfer.skip(end - before);
    } else if (const i64 error = stream_->give(transfer, end - before)) {
      return error;
    }
    if ((transfer.flags & MSG_PEEK) != 0) break;
    const NetworkLocked locked;
    stream_->consume(transfer.done() - before);
    refresh();
  }
  return 0;
}

i64 TcpSocket::write(Transfer& transfer) {
  const Turn turn(writing_);
  if (unsent_bytes() > 0) poll_network();
  for (const size_t before = transfer.done();;) {
    const TcpStream::State now = refreshed_state();
    if (transfer.left() == 0 && transfer.done() > before) return 0;
    if (now.error != 0 && transfer.done() == 0) return -take_error();
    if (now.is_closed || writes_no_more_) return -EPIPE;
    if (transfer.left() == 0 && !now.is_opening) return 0;
    if (now.room == 0) return -EAGAIN;
    if (const i64 error = stream_->take(transfer, std::min(transfer.left(), now.room))) return error;
  }
}

}  // namespace

Ref<Socket> create_tcp_socket(int domain) { return new TcpSocket(domain); }

}  // namespace farseal::kernel
