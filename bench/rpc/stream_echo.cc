// The baselines: OpenSSL's TLS 1.3 over TCP_NODELAY, and TCP alone. Both ends know the size, so there is no
// framing.
#include <sys/epoll.h>

#include <deque>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/socket.h"
#include "bench/rpc/echo.h"

namespace farseal::bench {
namespace {

using smt::Bytes;

class Connection {
 public:
  Connection(posix::Descriptor socket, SSL_CTX* context, bool is_server) : socket_(std::move(socket)) {
    if (context == nullptr) return;
    tls_.reset(SSL_new(context));
    pki::require(tls_ && SSL_set_fd(tls_.get(), descriptor()) == 1 &&
                     SSL_set_ciphersuites(tls_.get(), "TLS_AES_128_GCM_SHA256") == 1,
                 "set TLS up");
    // One system call then reads many records, as one writes them.
    SSL_set_read_ahead(tls_.get(), 1);
    SSL_set_default_read_buffer_len(tls_.get(), input_bytes);
    SSL_set_mode(tls_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_set_num_tickets(tls_.get(), 0);
    while ((is_server ? SSL_accept(tls_.get()) : SSL_connect(tls_.get())) != 1)
      pki::require(SSL_want_read(tls_.get()) || SSL_want_write(tls_.get()), "shake hands");
    batch_ = BIO_new(BIO_s_mem());
    SSL_set0_wbio(tls_.get(), batch_);
  }

  int descriptor() const { return socket_.get(); }

  // Gives `take` each whole message that has come.
  template <typename Take>
  void read(size_t message_bytes, Take take) {
    do {
      const auto room = static_cast<int>(input_.size() - filled_);
      const long got =
          tls_ ? SSL_read(tls_.get(), &input_[filled_], room) : recv(descriptor(), &input_[filled_], room, 0);
      if (got <= 0) return;
      filled_ += got;
      const size_t whole = round_down(filled_, message_bytes);
      for (size_t start = 0; start < whole; start += message_bytes)
        take(std::span(input_).subspan(start, message_bytes));
      std::memmove(input_.data(), &input_[whole], filled_ -= whole);
    } while (tls_ && SSL_has_pending(tls_.get()) == 1);
  }

  void queue(std::span<const u8> bytes) { output_.insert(output_.end(), bytes.begin(), bytes.end()); }

  // What is queued shares its records and one system call. False while some is left.
  bool flush() {
    if (tls_ && !output_.empty()) {
      for (size_t done = 0; done < output_.size();)
        done += SSL_write(tls_.get(), &output_[done], static_cast<int>(output_.size() - done));
      output_.clear();
    }
    u8* start = output_.data();
    const size_t size = tls_ ? BIO_get_mem_data(batch_, &start) : output_.size();
    if (size == 0) return true;
    sent_ += std::max<ssize_t>(send(descriptor(), start + sent_, size - sent_, MSG_NOSIGNAL), 0);
    if (sent_ < size) return false;
    sent_ = 0;
    output_.clear();
    if (tls_) BIO_reset(batch_);
    return true;
  }

 private:
  static constexpr size_t input_bytes = 128 * kib;

  posix::Descriptor socket_;
  pki::Owned<SSL, SSL_free> tls_;
  BIO* batch_ = nullptr;
  Bytes input_ = Bytes(input_bytes);
  size_t filled_ = 0;
  Bytes output_;
  size_t sent_ = 0;
};

class Streams final : public EchoServer, public EchoClient {
 public:
  Streams(const Load& load, const std::string& identity, const std::string& server)
      : load_(load),
        count_(load.pipelined ? 1 : load.in_flight),
        credentials_(smt::Credentials::read(identity)),
        request_(load.bytes, 1) {
    const posix::SocketAddress address =
        posix::resolve("127.0.0.1", server.empty() ? 0 : std::stoi(server)).front();
    if (server.empty()) listener_ = posix::listen_tcp(address);
    while (!server.empty() && connections_.size() < count_)
      add(posix::connect_tcp(address, posix::Deadline(30'000'000'000)));
  }

  std::string url() const override {
    return std::to_string(posix::SocketAddress::of_this_end(listener_.get()).port());
  }

  void poll() override {
    if (connections_.size() == count_)
      return serve_ready([](Connection& own, std::span<const u8> request) { own.queue(request); });
    if (posix::Descriptor socket = posix::accept_tcp(listener_.get()); socket.get() >= 0)
      add(std::move(socket));
  }

  void run(u64 duration_ns, std::vector<u64>& latencies_ns) override {
    const u64 end_ns = posix::monotonic_ns() + duration_ns;
    for (size_t index = 0; index < load_.in_flight; ++index)
      connections_[index % count_].queue(stamp(request_, posix::monotonic_ns()));
    for (Connection& connection : connections_) connection.flush();
    for (size_t outstanding = load_.in_flight; outstanding != 0;) {
      if (posix::monotonic_ns() > end_ns + 60'000'000'000) posix::fail("a stream has stalled");
      serve_ready([&](Connection& own, std::span<const u8> reply) {
        const u64 now_ns = posix::monotonic_ns();
        latencies_ns.push_back(check_and_time(reply, request_, now_ns));
        if (now_ns < end_ns) return own.queue(stamp(request_, now_ns));
        --outstanding;
      });
    }
  }

 private:
  void add(posix::Descriptor socket) {
    Connection& added = connections_.emplace_back(
        std::move(socket), load_.encrypted ? credentials_.tls() : nullptr, listener_.get() >= 0);
    // The handshake's last read may have taken a request with it.
    added.read(load_.bytes, [&](std::span<const u8> request) { added.queue(request); });
    added.flush();
    if (load_.lossy) make_lossy(added.descriptor());
    epoll_event wanted{EPOLLIN, {&added}};
    if (count_ > 1)
      posix::checked(epoll_ctl(ready_.get(), EPOLL_CTL_ADD, added.descriptor(), &wanted), "watch a socket");
  }

  // A lone connection is read directly, which is quicker than asking about it.
  template <typename Take>
  void serve_ready(Take take) {
    std::array<epoll_event, 64> events{{{EPOLLIN, {&connections_.front()}}}};
    const int count = count_ == 1 ? 1 : epoll_wait(ready_.get(), events.data(), events.size(), 0);
    for (int index = 0; index < count; ++index) {
      Connection& own = *static_cast<Connection*>(events[index].data.ptr);
      own.read(load_.bytes, [&](std::span<const u8> message) { take(own, message); });
      while (!own.flush() && count_ > 1) {
      }
    }
  }

  Load load_;
  size_t count_;
  smt::Credentials credentials_;
  posix::Descriptor listener_;
  posix::Descriptor ready_{epoll_create1(EPOLL_CLOEXEC)};
  std::deque<Connection> connections_;
  Bytes request_;
};

}  // namespace

std::unique_ptr<EchoServer> serve_streams(const Load& load, const std::string& certificates) {
  return std::make_unique<Streams>(load, certificates + "/server.pem", "");
}

std::unique_ptr<EchoClient> call_with_streams(const Load& load, const std::string& certificates,
                                              const std::string& url) {
  return std::make_unique<Streams>(load, certificates + "/client.pem", url);
}

}  // namespace farseal::bench
