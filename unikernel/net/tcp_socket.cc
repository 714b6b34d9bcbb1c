#include "unikernel/net/connection.h"
#include "unikernel/net/internet_socket.h"
#include "unikernel/net/outbound.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {
namespace {

// Bytes pass through a buffer, since a wait for the program's page may itself need the network.
class TcpSocket final : public InternetSocket {
 public:
  TcpSocket() : InternetSocket(SOCK_STREAM) {}
  ~TcpSocket() override;

  i64 connect(const SocketAddress& address) override;
  i64 listen(u32 backlog) override;
  i64 accept(Ref<Socket>& accepted) override;
  i64 shut_down(bool reading, bool writing) override;
  i64 read(Transfer& transfer) override;
  i64 write(Transfer& transfer) override;

  SocketAddress own_name() override {
    return spell(connection_ != nullptr ? connection_->local() : claim.endpoint());
  }
  bool is_connected() const override {
    const NetworkLocked locked;
    return connection_ != nullptr && connection_->was_open() && !connection_->is_closed();
  }
  SocketAddress last_peer_name() override { return spell(connection_->remote()); }
  bool is_listening() const override { return listener_.is_open(); }
  int buffer_bytes() const override { return Connection::usual_buffer_bytes; }
  int take_error() override;
  void apply_options() override;
  std::optional<u64> unread_bytes() override {
    const NetworkLocked locked;
    return connection_ != nullptr ? connection_->received() : 0;
  }

 private:
  Reading look() override;
  int error() const;
  bool awaits_acknowledgement() const {
    const NetworkLocked locked;
    return connection_ != nullptr && connection_->unacknowledged() > 0;
  }
  // Each returns a count, or -errno.
  i64 peek(std::span<u8> bytes);
  i64 room();

  Connection* connection_ = nullptr;
  Listener listener_;
  Turnstile reading_;
  Turnstile writing_;
  bool connect_has_returned_ = false;
  bool error_was_told_ = false;
  bool reads_no_more_ = false;
  bool writes_no_more_ = false;
};

TcpSocket::~TcpSocket() {
  const NetworkLocked locked;
  listener_.close();
  if (connection_ != nullptr)
    connection_->abandon(options.lingering.l_onoff != 0 && options.lingering.l_linger == 0);
  pump_network();
}

i64 TcpSocket::connect(const SocketAddress& address) {
  const NetworkLocked locked;
  refresh();
  if (is_listening()) return -EISCONN;
  if (connection_ != nullptr) {
    if (connection_->is_opening()) return -EALREADY;
    if (connection_->was_open()) return std::exchange(connect_has_returned_, true) ? -EISCONN : 0;
    if (const int failure = take_error()) return -failure;
  }
  Endpoint remote;
  if (const i64 error = parse_remote(address, remote)) return error;
  if (!is_unicast(remote.address) && !is_loopback(remote.address)) return -ENETUNREACH;
  if (!may_connect_to(remote)) return -ENETUNREACH;
  if (claim_port({}) != 0) return -EADDRNOTAVAIL;
  Endpoint local = claim.endpoint();
  if (local.address == 0) local.address = source_for(remote.address);
  Connection* fresh = Connection::dial(local, remote);
  if (fresh == nullptr) return -ENOBUFS;
  if (Connection* failed = std::exchange(connection_, fresh)) failed->abandon(true);
  error_was_told_ = false;
  apply_options();
  refresh();
  pump_network();
  return -EINPROGRESS;
}

i64 TcpSocket::listen(u32 backlog) {
  const NetworkLocked locked;
  if (connection_ != nullptr) return -EINVAL;
  if (const i64 error = claim_port({})) return error;
  listener_.open(claim.endpoint(), backlog);
  announce();
  refresh();
  return 0;
}

i64 TcpSocket::accept(Ref<Socket>& accepted) {
  const NetworkLocked locked;
  refresh();
  if (!is_listening()) return -EINVAL;
  if (!listener_.has_ready()) return -EAGAIN;
  auto* socket = new TcpSocket;
  if (socket == nullptr) return -ENOBUFS;
  accepted = socket;
  socket->connection_ = listener_.accept();
  socket->connect_has_returned_ = true;
  socket->options = options;
  socket->apply_options();
  return 0;
}

i64 TcpSocket::shut_down(bool reading, bool writing) {
  const NetworkLocked locked;
  if (is_listening()) {
    if (reading) listener_.close();
  } else if (connection_ == nullptr || connection_->is_closed()) {
    return -ENOTCONN;
  } else {
    reads_no_more_ |= reading;
    writes_no_more_ |= writing;
    if (writing) connection_->finish();
  }
  pump_network();
  return 0;
}

int TcpSocket::error() const {
  if (connection_ == nullptr || error_was_told_ || !connection_->is_closed()) return 0;
  if (connection_->peer_has_finished() || connection_->received() > 0) return 0;
  return connection_->timed_out() ? ETIMEDOUT : connection_->was_open() ? ECONNRESET : ECONNREFUSED;
}

int TcpSocket::take_error() {
  const NetworkLocked locked;
  const int failure = error();
  error_was_told_ |= failure != 0;
  return failure;
}

void TcpSocket::apply_options() {
  const NetworkLocked locked;
  // smoltcp has one interval for all its probes.
  const u32 probe_s = options.keep_alive != 0 ? std::min(options.keep_idle_s, options.keep_interval_s) : 0;
  const u32 give_up_s = probe_s != 0 ? options.keep_idle_s + options.keep_interval_s * options.keep_count : 0;
  if (connection_ != nullptr) connection_->tune(options.no_delay != 0, probe_s, give_up_s);
}

InternetSocket::Reading TcpSocket::look() {
  if (is_listening()) return {listener_.has_ready() ? readable : 0, listener_.ever_ready()};
  if (connection_ == nullptr) return {writable | POLLHUP, 0};
  const bool closed = connection_->is_closed();
  const bool nothing_more_comes = closed || reads_no_more_ || connection_->peer_has_finished();
  u32 events = error() != 0 ? POLLERR : 0;
  if (nothing_more_comes) events |= readable | POLLRDHUP;
  if (connection_->received() > 0) events |= readable;
  if (closed || writes_no_more_ || connection_->room() >= Connection::usual_buffer_bytes / 4)
    events |= writable;
  if (closed || (nothing_more_comes && writes_no_more_)) events |= POLLHUP;
  return {events, connection_->ever_received()};
}

i64 TcpSocket::peek(std::span<u8> bytes) {
  const NetworkLocked locked;
  if (connection_ == nullptr) return -ENOTCONN;
  refresh();
  if (connection_->received() > 0) return static_cast<i64>(connection_->peek(bytes));
  return (look().events & readable) != 0 ? -take_error() : -EAGAIN;
}

i64 TcpSocket::read(Transfer& transfer) {
  const Turn turn(reading_);
  if (*unread_bytes() == 0) poll_network();
  const bool only_peeks = (transfer.flags & MSG_PEEK) != 0;
  Buffer passing(std::min(transfer.left(), std::max<size_t>(*unread_bytes(), page_bytes)));
  if (passing.size() == 0) return passing.failed() ? -ENOBUFS : 0;
  const i64 count = peek(passing.bytes());
  if (count <= 0) return count;
  if (!transfer.give(passing.bytes().first(count))) return -EFAULT;
  if (only_peeks) return 0;
  const NetworkLocked locked;
  const bool window_was_small = connection_->received() > Connection::usual_buffer_bytes / 4;
  connection_->consume(count);
  refresh();
  if (window_was_small) pump_network();
  return 0;
}

i64 TcpSocket::room() {
  const NetworkLocked locked;
  refresh();
  if (const int failure = take_error()) return -failure;
  if (connection_ == nullptr || connection_->is_closed() || writes_no_more_) return -EPIPE;
  return connection_->room() > 0 ? static_cast<i64>(connection_->room()) : -EAGAIN;
}

i64 TcpSocket::write(Transfer& transfer) {
  const Turn turn(writing_);
  do {
    if (awaits_acknowledgement()) poll_network();
    const i64 most = room();
    if (most < 0) return most;
    Buffer passing(std::min<size_t>(transfer.left(), most));
    if (passing.failed()) return -ENOBUFS;
    if (!transfer.take(passing.bytes())) return -EFAULT;
    const NetworkLocked locked;
    transfer.undo(passing.size() - connection_->send(passing.bytes()));
    connection_->push();
    refresh();
  } while (transfer.left() > 0);
  return 0;
}

}  // namespace

Ref<Socket> create_tcp_socket() { return new TcpSocket; }

}  // namespace farseal::kernel
