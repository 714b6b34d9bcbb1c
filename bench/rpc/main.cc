// SMT beside TLS over TCP, on loopback.
#include <linux/filter.h>

#include "base/posix/clock.h"
#include "base/posix/log.h"
#include "bench/cores.h"
#include "bench/measure.h"
#include "bench/rpc/echo.h"
#include "bench/temporary_folder.h"

namespace farseal::bench {

void make_lossy(int socket) {
  std::array<sock_filter, 4> code{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<u32>(SKF_AD_OFF + SKF_AD_RANDOM)),
       BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, ~u32{0} / 100, 0, 1), BPF_STMT(BPF_RET | BPF_K, ~0U),
       BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog program{code.size(), code.data()};
  posix::checked(setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)),
                 "make a socket lose packets");
}

smt::Bytes& stamp(smt::Bytes& request, u64 now_ns) {
  std::memcpy(request.data(), &now_ns, sizeof(now_ns));
  return request;
}

u64 check_and_time(std::span<const u8> reply, const smt::Bytes& request, u64 now_ns) {
  u64 then_ns = 0;
  if (reply.size() != request.size() ||
      std::memcmp(&reply[sizeof(u64)], &request[sizeof(u64)], reply.size() - sizeof(u64)) != 0)
    posix::fail("a reply came back wrong");
  std::memcpy(&then_ns, reply.data(), sizeof(then_ns));
  return now_ns - then_ns;
}

namespace {

constexpr u64 sample_ns = 60'000'000;
constexpr u64 lossy_sample_ns = 600'000'000;
constexpr size_t sessions_per_sample = 15;

enum class Family : u8 { messages, streams };

// A server spins only while its own client is being measured.
template <typename Work>
auto while_serving(EchoServer& server, Work work) {
  const std::jthread thread = with_server_on_its_own_core([&] {
    return std::jthread([&](const std::stop_token& stopping) {
      while (!stopping.stop_requested()) server.poll();
    });
  });
  return work();
}

struct Pair {
  Pair(Family family, const Load& load, const std::string& folder)
      : server(with_server_on_its_own_core(
            [&] { return (family == Family::messages ? serve_messages : serve_streams)(load, folder); })) {
    while_serving(*server, [&] {
      client =
          (family == Family::messages ? call_with_messages : call_with_streams)(load, folder, server->url());
      client->run(sample_ns / 10, latencies_ns);
    });
  }

  // Gives the time that it took.
  double run(u64 duration_ns) {
    latencies_ns.clear();
    return while_serving(*server, [&] {
      return nanoseconds_each(1, [&](size_t /*once*/) { client->run(duration_ns, latencies_ns); });
    });
  }

  double percentile_us(double share) {
    const auto place =
        latencies_ns.begin() + static_cast<long>(share * static_cast<double>(latencies_ns.size()));
    std::nth_element(latencies_ns.begin(), place, latencies_ns.end());
    return static_cast<double>(*place) / 1000;
  }

  std::unique_ptr<EchoServer> server;
  std::unique_ptr<EchoClient> client;
  std::vector<u64> latencies_ns;
};

// µs from connect() to the first response. As in the paper, a ticket is checked beforehand.
class SetUps {
 public:
  enum class Kind : u8 { full, resumed, forward_secret, smt_key, prepared };

  explicit SetUps(const std::string& folder)
      : server_(serve_messages({}, folder)),
        client_(folder + "/client.pem", smt::Url::parse("smt://127.0.0.1:0"), {}),
        address_(client_.address_of(server_->url())) {
    client_.endpoint.ask_for_ticket(address_, "server");
    const smt::Bytes bytes = smt::Ticket::from_text(
        while_serving(*server_, [&] { return await(client_, smt::Event::Kind::ticket).text(); }));
    ticket_ = smt::Ticket::open(bytes, client_.credentials, "server", time(nullptr));
  }

  double sample(Kind kind) {
    std::vector<double> times;
    while_serving(*server_, [&] {
      std::generate_n(std::back_inserter(times), sessions_per_sample, [&] { return time_one(kind) / 1000; });
    });
    return median(times);
  }

 private:
  static smt::Event await(smt::Station& station, smt::Event::Kind kind) {
    for (;;) {
      std::optional<smt::Event> event = station.await_event(0);
      if (event && event->kind == smt::Event::Kind::failure) posix::fail(event->text());
      if (event && event->kind == kind) return std::move(*event);
    }
  }

  double time_one(Kind kind) {
    smt::Endpoint& endpoint = client_.endpoint;
    if (kind == Kind::full) endpoint.forget_resumptions();
    std::optional<smt::Prepared> prepared;
    if (kind == Kind::prepared) prepared = endpoint.prepare(ticket_, "server", true);
    std::this_thread::sleep_for(std::chrono::microseconds(300));  // for the server's standby key
    const smt::Bytes request(kib);
    u64 session = 0;
    client_.read_clocks();
    const double ns = nanoseconds_each(1, [&](size_t /*once*/) {
      if (kind == Kind::forward_secret || kind == Kind::smt_key)
        prepared = endpoint.prepare(ticket_, "server", kind == Kind::forward_secret);
      session =
          prepared ? endpoint.connect(address_, std::move(*prepared)) : endpoint.connect(address_, "server");
      endpoint.call(session, request);
      await(client_, smt::Event::Kind::response);
    });
    if (endpoint.was_resumed(session) != (kind == Kind::resumed))
      posix::fail("a session was not of the kind that was asked for");
    endpoint.close(session);
    client_.flush();
    return ns;
  }

  std::unique_ptr<EchoServer> server_;
  smt::Station client_;
  smt::Address address_;
  smt::Ticket ticket_;
};

class Bench {
 public:
  Bench() { smt::Credentials::make_trial(folder_.path, {"server", "client"}); }

  void run() {
    std::vector<Case> cases;
    for (const auto& [size, bytes] : {std::pair{"", kib}, {".64", size_t{64}}, {".8k", 8 * kib}}) {
      for (const auto& [name, family, encrypted] : {std::tuple{"smt", Family::messages, true},
                                                    {"homa", Family::messages, false},
                                                    {"tls", Family::streams, true},
                                                    {"tcp", Family::streams, false}}) {
        cases.push_back(rate(name + std::string(size), family, {.bytes = bytes, .encrypted = encrypted}));
        cases.push_back(latency("rtt." + (name + std::string(size)), family,
                                {.bytes = bytes, .in_flight = 1, .encrypted = encrypted}, sample_ns / 3,
                                0.5));
      }
      cases.push_back(
          rate("tls_pipelined" + std::string(size), Family::streams, {.bytes = bytes, .pipelined = true}));
    }
    cases.push_back(rate("smt_rnic", Family::messages, {.offloaded = true}));
    SetUps set_ups(folder_.path);
    using Kind = SetUps::Kind;
    for (const auto& [name, kind] : {std::pair{"setup.1rtt", Kind::full},
                                     {"setup.resumed", Kind::resumed},
                                     {"setup.0rtt", Kind::forward_secret},
                                     {"setup.0rtt_no_fs", Kind::smt_key},
                                     {"setup.0rtt_prepared", Kind::prepared}})
      cases.push_back({name, "us", [&, own = kind] { return set_ups.sample(own); }});
    results_ = measure(cases, 11);

    for (const auto& [secure, plain] : {std::pair{"smt", "homa"}, {"tls", "tcp"}}) {
      for (const std::string size : {"", ".64", ".8k"}) {
        add_overhead("overhead.rtt." + (secure + size), "rtt." + (secure + size), "rtt." + (plain + size));
        add_overhead("overhead.rate." + (secure + size), "rate." + (plain + size), "rate." + (secure + size));
      }
    }
    measure_loss();
    print_json(results_);
  }

 private:
  Case rate(const std::string& name, Family family, const Load& load) {
    const auto pair = std::make_shared<Pair>(family, load, folder_.path);
    return {"rate." + name, "rps", [pair] {
              const double ns = pair->run(sample_ns);
              return static_cast<double>(pair->latencies_ns.size()) * 1e9 / ns;
            }};
  }

  Case latency(const std::string& name, Family family, const Load& load, u64 duration_ns, double share) {
    const auto pair = std::make_shared<Pair>(family, load, folder_.path);
    return {name, "us", [=] {
              pair->run(duration_ns);
              return pair->percentile_us(share);
            }};
  }

  void add_overhead(const std::string& name, const std::string& larger, const std::string& smaller) {
    const auto value = [this](const std::string& of) {
      return std::ranges::find(results_, of, &Result::name)->value;
    };
    results_.push_back({name, "%", 100 * (value(larger) / value(smaller) - 1)});
  }

  // Some kernels let only the privileged filter a TCP socket.
  void measure_loss() {
    try {
      make_lossy(posix::Descriptor(socket(AF_INET, SOCK_STREAM, 0)).get());
    } catch (const std::runtime_error& error) {
      return posix::log("the cases with loss are left out: ", error.what());
    }
    std::ranges::copy(
        measure({latency("loss_p999.smt", Family::messages, {.lossy = true}, lossy_sample_ns, 0.999),
                 latency("loss_p999.tls", Family::streams, {.lossy = true}, lossy_sample_ns, 0.999),
                 latency("loss_p999.tls_pipelined", Family::streams, {.lossy = true, .pipelined = true},
                         lossy_sample_ns, 0.999)},
                5),
        std::back_inserter(results_));
  }

  TemporaryFolder folder_;
  std::vector<Result> results_;
};

}  // namespace
}  // namespace farseal::bench

int main() {
  return farseal::bench::report_failure([] { farseal::bench::Bench().run(); });
}
