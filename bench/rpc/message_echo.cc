// SMT, and its transport with nothing sealed.
#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "bench/rpc/echo.h"

namespace farseal::bench {
namespace {

using namespace smt;

const char* const anywhere = "smt://127.0.0.1:0";

class Sealed final : public EchoServer, public EchoClient {
 public:
  // Coalesced packets would be lost together.
  Sealed(const Load& load, const std::string& identity, const std::string& server)
      : load_(load),
        station_(identity, Url::parse(anywhere), {.serves = server.empty(), .offloads = load.offloaded},
                 !load.lossy),
        request_(load.bytes, 1) {
    if (load.lossy) make_lossy(station_.socket.descriptor());
    if (!server.empty()) session_ = station_.endpoint.connect(station_.address_of(server), "server");
  }

  std::string url() const override { return station_.socket.url().text(); }

  void poll() override {
    if (!station_.receive() && !station_.endpoint.use_idle_time() && load_.offloaded)
      std::this_thread::yield();
    while (const std::optional<Event> event = station_.endpoint.next_event())
      station_.endpoint.respond(event->rpc, event->bytes());
    station_.flush();
  }

  void run(u64 duration_ns, std::vector<u64>& latencies_ns) override {
    station_.read_clocks();
    const u64 end_ns = station_.now_ns() + duration_ns;
    for (size_t outstanding = 0; outstanding != 0 || station_.now_ns() < end_ns;) {
      for (; outstanding < load_.in_flight && station_.now_ns() < end_ns; ++outstanding)
        station_.endpoint.call(session_, stamp(request_, posix::monotonic_ns())).value();
      station_.flush();
      if (!station_.receive() && load_.offloaded) std::this_thread::yield();
      while (const std::optional<Event> event = station_.endpoint.next_event()) {
        if (event->kind == Event::Kind::failure) posix::fail(event->text());
        if (event->kind != Event::Kind::response) continue;
        latencies_ns.push_back(check_and_time(event->bytes(), request_, posix::monotonic_ns()));
        --outstanding;
      }
    }
  }

 private:
  Load load_;
  Station station_;
  u64 session_ = 0;
  Bytes request_;
};

// As in SMT, an id is accepted once, and each request lets the server forget one response.
class Plain final : public EchoServer, public EchoClient, Transport::Owner {
 public:
  Plain(const Load& load, const std::string& server) : load_(load), request_(load.bytes, 1) {
    if (!server.empty()) server_ = Url::parse(server).address;
  }

  std::string url() const override { return socket_.url().text(); }

  void poll() override {
    receive();
    flush();
  }

  void run(u64 duration_ns, std::vector<u64>& latencies_ns) override {
    latencies_ns_ = &latencies_ns;
    receive();
    for (const u64 end_ns = now_ns_ + duration_ns; outstanding_ != 0 || now_ns_ < end_ns; receive()) {
      for (; outstanding_ < load_.in_flight && now_ns_ < end_ns; ++outstanding_) {
        Bytes bytes(sizeof(u64) + request_.size());
        if (!receipts_.empty()) store_big(bytes.data(), receipts_.back());
        if (!receipts_.empty()) receipts_.pop_back();
        copy_bytes(stamp(request_, posix::monotonic_ns()), &bytes[sizeof(u64)]);
        transport_.call(server_, {1, next_id_++}, Content::sealed, std::move(bytes));
      }
      flush();
    }
  }

 private:
  void receive() {
    transport_.set_time(now_ns_ = posix::monotonic_ns());
    socket_.receive(
        [this](const Address& from, std::span<const u8> packet) { transport_.receive(from, packet); });
  }

  void flush() {
    transport_.advance();
    socket_.flush();
  }

  Transport::Admission admit(const RpcId& rpc) override {
    return window_.has_seen(rpc.id) ? Transport::Admission::seen : Transport::Admission::yes;
  }
  Transport::Damage take_request(const Transport::Message& message) override {
    window_.accept(message.rpc.id);
    transport_.release({1, load_big<u64>(message.bytes.data())});
    transport_.respond(message.rpc, Content::sealed,
                       {message.bytes.begin() + sizeof(u64), message.bytes.end()});
    return {};
  }
  Transport::Damage take_response(const Transport::Message& message) override {
    latencies_ns_->push_back(check_and_time(message.bytes, request_, posix::monotonic_ns()));
    receipts_.push_back(message.rpc.id);
    --outstanding_;
    return {};
  }
  void note_acceptance(const RpcId& /*rpc*/) override {}
  void take_failure(const RpcId& /*rpc*/, const char* why, bool /*lacks_session*/) override {
    posix::fail(why);
  }

  Load load_;
  Socket socket_{Url::parse(anywhere)};
  Transport transport_{socket_, *this, {}};
  Address server_{};
  ReplayWindow window_;
  Bytes request_;
  std::vector<u64> receipts_;
  std::vector<u64>* latencies_ns_ = nullptr;
  size_t outstanding_ = 0;
  u64 next_id_ = first_sealed_id;
  u64 now_ns_ = 0;
};

}  // namespace

std::unique_ptr<EchoServer> serve_messages(const Load& load, const std::string& certificates) {
  if (load.encrypted) return std::make_unique<Sealed>(load, certificates + "/server.pem", "");
  return std::make_unique<Plain>(load, "");
}

std::unique_ptr<EchoClient> call_with_messages(const Load& load, const std::string& certificates,
                                               const std::string& url) {
  if (load.encrypted) return std::make_unique<Sealed>(load, certificates + "/client.pem", url);
  return std::make_unique<Plain>(load, url);
}

}  // namespace farseal::bench
