// A TCP socket's connection with another machine.
#include "unikernel/net/stack.h"
#include "unikernel/net/tcp_stream.h"

namespace farseal::kernel {
namespace {

// Room for bytes between the program and a connection. Callers can use up the kernel's RAM, which must only
// slow the connections that are open, so it has fewer bytes then.
class Passing {
 public:
  explicit Passing(size_t wanted) : wanted_(wanted), large_(wanted > small_.size() ? wanted : 0) {}

  std::span<u8> bytes() {
    return large_.size() > 0 ? large_.bytes() : std::span(small_).first(std::min(wanted_, small_.size()));
  }

 private:
  std::array<u8, 2 * kib> small_;
  size_t wanted_;
  Buffer large_;
};

class RemoteStream final : public TcpStream {
 public:
  explicit RemoteStream(Connection& connection)
      : TcpStream(connection.local(), connection.remote()), connection_(connection) {}

  State state() const override {
    const Connection& own = connection_;
    return {own.is_opening(), own.was_open(),      own.is_closed(), own.peer_has_finished(),       error(),
            own.received(),   own.ever_received(), own.room(),      Connection::usual_buffer_bytes};
  }

  i64 give(Transfer& transfer, size_t bytes) override {
    Passing passing(bytes);
    if (peek(passing.bytes()) < passing.bytes().size()) return -ECONNRESET;
    return transfer.give(passing.bytes()) ? 0 : -EFAULT;
  }

  void consume(size_t bytes) override {
    const bool window_was_small = connection_.received() > Connection::usual_buffer_bytes / 4;
    connection_.consume(bytes);
    if (window_was_small) connection_.push();
  }

  i64 take(Transfer& transfer, size_t bytes) override {
    Passing passing(bytes);
    if (!transfer.take(passing.bytes())) return -EFAULT;
    const NetworkLocked locked;
    transfer.undo(passing.bytes().size() - connection_.send(passing.bytes()));
    connection_.push();
    return 0;
  }

  void finish() override {
    connection_.finish();
    connection_.push();
  }

  void abandon(bool reset) override {
    connection_.abandon(reset);
    pump_network();
  }

  void adopt(Observer& owner) override { connection_.observer = &owner; }

  void tune(const SocketOptions& options) override {
    // smoltcp has one interval for all its probes.
    const u32 probe_s = options.keep_alive != 0 ? std::min(options.keep_idle_s, options.keep_interval_s) : 0;
    const u32 give_up_s =
        probe_s != 0 ? options.keep_idle_s + options.keep_interval_s * options.keep_count : 0;
    connection_.tune(options.no_delay != 0, probe_s, give_up_s);
    connection_.set_limits(std::max((remote.address.is_v4() ? options.v4 : options.v6).hop_limit, 0),
                           round_up(options.user_timeout_ms, 1000) / 1000);
    connection_.push();
  }

  std::optional<int> fixed_buffer_bytes() const override { return Connection::usual_buffer_bytes; }
  size_t unacknowledged() const override { return connection_.unacknowledged(); }

 private:
  size_t peek(std::span<u8> bytes) {
    const NetworkLocked locked;
    return connection_.peek(bytes);
  }

  int error() const {
    if (!connection_.is_closed() || connection_.peer_has_finished() || connection_.received() > 0) return 0;
    if (connection_.failure() != 0) return connection_.failure();
    return connection_.was_open() ? ECONNRESET : ECONNREFUSED;
  }

  Connection& connection_;
};

}  // namespace

TcpStream* stream_over(Connection& connection) {
  TcpStream* stream = new RemoteStream(connection);
  if (stream == nullptr) connection.abandon(true);
  return stream;
}

}  // namespace farseal::kernel
