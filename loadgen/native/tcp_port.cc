#include "loadgen/native/tcp_port.h"

#include <algorithm>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "farseal.h"
#include "loadgen/native/udp_runner.h"

namespace farseal::loadgen {

void TcpPort::collect() {
  client_.collect();
  now_ns_ = posix::monotonic_ns();
}

void TcpPort::flush() {
  if (!unstamped_.empty()) {
    const u64 wire_ns = posix::monotonic_ns();
    for (const u64 id : unstamped_) loop_.stamp_sent(id, id, wire_ns);
    unstamped_.clear();
  }
  client_.flush();
}

std::optional<u64> TcpPort::send(std::span<const u8> request, u64 /*tag*/) {
  apps::Request copy{};
  std::memcpy(&copy, request.data(), std::min(request.size(), sizeof(copy)));
  if (!client_.ask(copy, now_ns_)) return std::nullopt;
  unstamped_.push_back(copy.header.id);
  return now_ns_;
}

std::optional<TcpPort::Received> TcpPort::receive(std::span<u8, fabric::max_packet_bytes> reply) {
  const std::optional<TcpClient::Answer> answer = client_.next_answer();
  if (!answer) return std::nullopt;
  const auto& [request, is_right] = answer->verdict;
  loop_.stamp_received(request.id, answer->arrived_ns);
  return Received{write_verdict(request, is_right, reply), answer->arrived_ns, 0};
}

}  // namespace farseal::loadgen

// For farseal_loadgen/tcp.py. A failure leaves its reason for farseal_udp_failure(NULL).
extern "C" {

using namespace farseal;
using namespace farseal::loadgen;

FARSEAL_API TcpClient* farseal_tcp_create(int connected, size_t connections, StreamProtocol* protocol) {
  return posix::or_error<TcpClient*>(nullptr,
                                     [&] { return new TcpClient(connected, connections, *protocol); });
}

// The client is the runner's until that has stopped.
FARSEAL_API UdpRunner* farseal_tcp_start(TcpClient* client, fabric::PacketClient* loop) {
  LoadLoop& own = *static_cast<LoadLoop*>(loop);
  return posix::or_error<UdpRunner*>(
      nullptr, [&] { return new UdpRunner(std::make_unique<TcpPort>(*client, own), own); });
}

FARSEAL_API i64 farseal_tcp_drain(TcpClient* client, int timeout_ms) {
  return posix::or_error<i64>(-1, [&] { return static_cast<i64>(client->drain(timeout_ms)); });
}

FARSEAL_API bool farseal_tcp_hang_up(TcpClient* client, int timeout_ms) {
  return client->hang_up(timeout_ms);
}

FARSEAL_API void farseal_tcp_destroy(TcpClient* client) { delete client; }
}
