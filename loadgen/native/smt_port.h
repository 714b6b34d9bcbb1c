// An SMT session as the load loop's port. Its wire times include the sealing, the opening and any resends.
#pragma once

#include "extensions/smt/station.h"
#include "loadgen/native/load_loop.h"
#include "loadgen/native/network_port.h"

namespace farseal::loadgen {

class SmtPort final : public NetworkPort {
 public:
  SmtPort(smt::Station& station, u64 session, LoadLoop& loop)
      : station_(station), session_(session), loop_(loop) {}

  void collect() override { station_.receive(); }
  void flush() override;
  bool has_unsent() const override { return station_.endpoint.next_work_ns() <= station_.now_ns(); }
  u64 refusals() const override { return refusals_; }
  int descriptor() const override { return station_.socket.descriptor(); }

  u64 now_ns() override { return station_.now_ns(); }
  std::optional<u64> send(std::span<const u8> request, u64 tag) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

 private:
  smt::Station& station_;
  u64 session_;
  LoadLoop& loop_;
  std::vector<u64> unstamped_;
  std::vector<u8> part_;
  u64 refusals_ = 0;
};

}  // namespace farseal::loadgen
