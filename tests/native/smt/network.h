// A client and a server on a seeded network, in simulated time.
#pragma once

#include <functional>
#include <random>

#include "extensions/smt/endpoint.h"
#include "tests/native/smt/root.h"

namespace farseal::test {

using smt::Bytes;
using smt::Event;

inline constexpr u64 ms = 1'000'000;

// Shares of all packets.
struct Weather {
  double lost = 0;
  double duplicated = 0;
  double altered = 0;
  double replayed = 0;
  u64 jitter_ns = 0;
};

class Network final : public smt::Wire {
 public:
  explicit Network(smt::Settings client_settings = {}, smt::Settings server_settings = {}, u64 seed = 1,
                   smt::Credentials client_identity = our_root().issue("client"),
                   smt::Credentials server_identity = our_root().issue("server"))
      : random(seed),
        client_credentials(std::move(client_identity)),
        server_credentials(std::move(server_identity)),
        client(*this, client_credentials, client_settings),
        server(*this, server_credentials, (server_settings.serves = true, server_settings)) {
    step(0);
  }

  void send(const smt::Address& /*to*/, const smt::Header& header, std::span<const u8> payload) override {
    Bytes packet(smt::header_bytes + payload.size());
    smt::write_header(header, packet.data());
    copy_bytes(payload, packet.data() + smt::header_bytes);
    history.push_back(packet);
    if (happens(weather.replayed)) launch(history[random() % history.size()]);
    if (happens(weather.altered))
      packet[random() % (happens(0.5) ? smt::header_bytes : packet.size())] ^= 1 << random() % 8;
    if (happens(weather.duplicated)) launch(packet);
    if (!happens(weather.lost) && (!filter || filter(header, packet))) launch(packet);
  }

  void launch(const Bytes& packet) {
    in_flight_.emplace(now_ns + 50'000 + random() % (weather.jitter_ns + 1), packet);
  }

  // Each endpoint gets every packet, and must ignore the other's.
  void step(u64 ns) {
    now_ns += ns;
    for (smt::Endpoint* each : {&client, &server}) each->set_time(now_ns, calendar_s + now_ns / (1000 * ms));
    while (!in_flight_.empty() && in_flight_.begin()->first <= now_ns) {
      const Bytes packet = std::move(in_flight_.extract(in_flight_.begin()).mapped());
      for (smt::Endpoint* each : {&client, &server}) each->receive({}, packet);
    }
    while (std::optional<Event> event = server.next_event()) {
      if (echoes) server.respond(event->rpc, fixed_response ? *fixed_response : event->bytes());
      requests.push_back(std::move(*event));
    }
    while (std::optional<Event> event = client.next_event()) {
      if (event->rpc.id != 0) order.push_back(event->rpc.id);
      repeats +=
          ends.emplace(std::pair(event->rpc.session, event->rpc.id), *event).second || event->rpc.id == 0 ? 0
                                                                                                          : 1;
    }
    for (smt::Endpoint* each : {&client, &server}) {
      do {
        each->advance();
      } while (each->offload() != nullptr && each->offload()->is_busy());
    }
  }

  void run_for(u64 ns) {
    for (const u64 end_ns = now_ns + ns; now_ns < end_ns;) step(in_flight_.empty() ? ms : 25'000);
  }

  // For the RPC's end, or the session's start. Throws if there is none in twenty minutes.
  const Event& await(u64 session, u64 id = 0) {
    for (const u64 end_ns = now_ns + 1'200'000 * ms; !ends.contains({session, id}) && now_ns < end_ns;)
      run_for(1);
    return ends.at({session, id});
  }

  u64 connect() { return await(client.connect({}, "server")).rpc.session; }
  const Event& ask(u64 session, const Bytes& request) {
    return await(session, client.call(session, request).value());
  }

  Bytes random_bytes(size_t size) {
    Bytes bytes(size);
    for (u8& byte : bytes) byte = static_cast<u8>(random());
    return bytes;
  }

  std::mt19937_64 random;
  Weather weather;
  std::function<bool(const smt::Header&, Bytes&)> filter;  // false drops the packet
  bool echoes = true;
  std::optional<Bytes> fixed_response;
  u64 now_ns = 1000 * ms;
  u64 calendar_s = 1'800'000'000;

  std::vector<Bytes> history;
  std::vector<Event> requests;
  std::map<std::pair<u64, u64>, Event> ends;
  std::vector<u64> order;
  size_t repeats = 0;

  smt::Credentials client_credentials;
  smt::Credentials server_credentials;
  smt::Endpoint client;
  smt::Endpoint server;

 private:
  bool happens(double share) { return share != 0 && std::bernoulli_distribution(share)(random); }

  std::multimap<u64, Bytes> in_flight_;
};

inline bool is_echo(const Event& event, const Bytes& request) {
  return event.kind == Event::Kind::response && std::ranges::equal(event.bytes(), request);
}

}  // namespace farseal::test
