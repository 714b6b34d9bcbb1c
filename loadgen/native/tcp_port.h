// A TcpClient as the load loop's port, for one run. The loop's requests are apps::Requests, and it gets
// verdicts.
#pragma once

#include "loadgen/native/load_loop.h"
#include "loadgen/native/network_port.h"
#include "loadgen/native/tcp_client.h"

namespace farseal::loadgen {

class TcpPort final : public NetworkPort {
 public:
  TcpPort(TcpClient& client, LoadLoop& loop) : client_(client), loop_(loop) {}

  void collect() override;
  void flush() override;
  bool has_unsent() const override { return client_.has_unsent(); }
  u64 refusals() const override { return 0; }
  int descriptor() const override { return client_.descriptor(); }

  u64 now_ns() override { return now_ns_; }
  std::optional<u64> send(std::span<const u8> request, u64 tag) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

 private:
  TcpClient& client_;
  LoadLoop& loop_;
  u64 now_ns_ = 0;
  std::vector<u64> unstamped_;
};

}  // namespace farseal::loadgen
