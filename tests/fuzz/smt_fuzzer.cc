// Forged packets, at both ends of a live SMT session. No forged message may reach an application.
#include "tests/fuzz/input.h"
#include "tests/native/smt/network.h"

using namespace farseal;
using namespace farseal::smt;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {  // NOLINT(readability-identifier-naming)
  static test::Network network;
  static u64 session = 0;
  if (!network.client.has_session(session)) session = network.connect();
  const Bytes request(3000, 'x');
  const u64 id = network.client.call(session, request).value();
  const u64 shaking = size % 16 == 0 ? network.client.connect({}, "server") : 1;

  for (fuzz::Input input(data, size); !input.empty(); network.step(input.next<u8>() * 1000)) {
    const auto kind = input.next<u8>() % 4;
    const Header header{static_cast<Type>(1 + input.next<u8>() % 6),
                        input.next<u8>() % 2 == 1,
                        kind == 1 ? Content::handshake : static_cast<Content>(input.next<u8>() % 4),
                        kind == 1
                            ? RpcId{shaking + input.next<u8>() % 2 * network.random(), input.next<u8>() % 2U}
                            : RpcId{session, id + input.next<u8>() % 4},
                        input.next<u8>() * payload_bytes,
                        input.next<u32>() >> input.next<u8>() % 32};
    const std::span<const u8> bytes = input.take(input.next<u8>());
    Bytes payload(bytes.begin(), bytes.end());
    if (kind == 0) {
      network.launch(payload);
      continue;
    }
    payload.resize(header.type == Type::data ? std::min(payload_bytes, header.length - header.offset) : 0);
    network.send({}, header, payload);
  }
  const Event& end = network.await(session, id);
  fuzz::require(test::is_echo(end, request) || end.kind == Event::Kind::failure);
  for (const Event& event : network.requests) fuzz::require(std::ranges::equal(event.bytes(), request));
  fuzz::require(network.requests.size() <= 1 && network.repeats == 0 &&
                network.server.transport().held_bytes() < 100 * mib);
  network.client.close(shaking);
  network.history.clear();
  network.requests.clear();
  network.ends.clear();
  network.order.clear();
  return 0;
}
