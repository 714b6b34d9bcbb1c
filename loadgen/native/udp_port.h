// A connected UDP socket as the load loop's port: batched, timestamped and, if asked, captured.
#pragma once

#include "loadgen/native/load_loop.h"
#include "loadgen/native/network_port.h"
#include "loadgen/native/packet_capture.h"
#include "loadgen/native/timestamps.h"

namespace farseal::loadgen {

// The descriptors stay the caller's. farseal_loadgen/udp.py has the same layout.
struct UdpSettings {
  int socket;
  int capture_file;  // or -1
  Stamper stamper;
  u32 stamp_every;  // a send stamp costs a third as much as the send, so fast runs take one in this many
};

class UdpPort final : public NetworkPort {
 public:
  UdpPort(const UdpSettings& settings, LoadLoop& loop);

  void collect() override;
  void flush() override;
  void finish() override;
  bool has_unsent() const override { return staged_ > 0; }
  u64 refusals() const override { return refusals_; }
  int descriptor() const override { return settings_.socket; }

  u64 now_ns() override { return now_ns_; }
  std::optional<u64> send(std::span<const u8> request, u64 tag) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

 private:
  static constexpr u32 remembered_stamps = 4096;

  bool is_stamped(u64 id) const { return id % settings_.stamp_every == 0; }
  void restart_stamps();
  void collect_send_stamps();
  void note_sent(std::span<const u8> request);
  void note_failure(const char* action);

  UdpSettings settings_;
  LoadLoop& loop_;
  std::optional<PacketCapture> capture_;
  u64 now_ns_ = 0;
  u64 realtime_ns_ = 0;  // the same moment, on the clock of the kernel's stamps
  u64 refusals_ = 0;

  udp::DatagramBatch<batch_size> requests_;
  size_t staged_ = 0;
  size_t flushed_ = 0;
  udp::DatagramBatch<batch_size> replies_;
  int collected_ = 0;
  int delivered_ = 0;

  udp::DatagramBatch<batch_size> send_stamps_;
  std::array<u64, remembered_stamps> stamped_ids_{};
  u32 stamps_asked_ = 0;
  u32 stamps_seen_ = 0;
};

}  // namespace farseal::loadgen
