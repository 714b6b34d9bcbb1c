// A connected UDP socket as the load loop's port: batched, timestamped and, if asked, captured. Requests that
// are due together leave in one segmented send and share its stamp. None waits for others to join it.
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
};

class UdpPort final : public NetworkPort {
 public:
  UdpPort(const UdpSettings& settings, LoadLoop& loop);

  void collect() override;
  void flush() override;
  void finish() override;
  bool has_unsent() const override { return !requests_.empty(); }
  u64 refusals() const override { return refusals_; }
  int descriptor() const override { return settings_.socket; }

  u64 now_ns() override { return now_ns_; }
  std::optional<u64> send(std::span<const u8> request, u64 tag) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

 private:
  static constexpr u32 remembered_sends = 4096;

  struct Send {
    u64 first_id;
    u64 last_id;
  };

  bool open_next_message();
  void restart_stamps();
  void collect_send_stamps();
  void note_sent(const udp::Datagrams& requests);
  void note_failure(int error, const char* action);

  UdpSettings settings_;
  LoadLoop& loop_;
  std::optional<PacketCapture> capture_;
  u64 now_ns_ = 0;
  u64 realtime_ns_ = 0;  // the same moment, on the clock of the kernel's stamps
  u64 refusals_ = 0;
  udp::SendBatch requests_;

  udp::ReceiveBatch replies_{batch_size};
  int messages_collected_ = 0;
  int messages_opened_ = 0;
  // The message whose replies are being delivered.
  struct {
    udp::Datagrams replies;
    size_t count = 0;
    size_t delivered = 0;
    u64 wire_ns = 0;
    u64 arrived_ns = 0;
    u64 arrived_realtime_ns = 0;
  } open_;

  udp::ReceiveBatch send_stamps_{batch_size};
  std::array<Send, remembered_sends> sends_{};  // by the number that the kernel gives each one's stamp
  u32 sends_made_ = 0;
  u32 stamps_seen_ = 0;
  u32 sends_since_stamps_read_ = 0;
  bool sent_in_last_flush_ = false;
};

}  // namespace farseal::loadgen
