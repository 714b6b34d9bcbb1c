// A device, a responder that keeps strictly to the specification, and a seeded network between them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "fabric/roce/device.h"

namespace farseal::roce::test {

using Bytes = std::vector<u8>;

inline constexpr u64 us = 1000;
inline constexpr u64 ms = 1000 * us;
inline constexpr Station requester_station{{2, 0, 0, 0, 0, 2}, 0xc000'0202};
inline constexpr Station responder_station{{2, 0, 0, 0, 0, 1}, 0xc000'0201};
inline constexpr Call call{responder_station.address, 7000, {1, 2, 3}, {4, 5, 6}};
inline constexpr u32 good_key = 0x1234'5678;

Bytes frame_of(const Station& from, const Station& to, const Envelope& envelope, std::span<const u8> header,
               std::span<const u8> payload = {});

// It fails the test if the requester breaks a rule.
class ModelPeer {
 public:
  static constexpr u32 own_number = 0xabcd'0123;
  static constexpr u32 queue_pair = 17;
  static constexpr u32 first_sequence = number_mask - 2;  // so that the numbers soon wrap

  explicit ModelPeer(std::function<void(Bytes)> transmit) : transmit_(std::move(transmit)) {}

  void receive(const Packet& packet);
  void send(Opcode opcode, u32 sequence, u8 syndrome, std::span<const u8> payload = {}) const;
  void send(const cm::Message& message) const;
  cm::Message reply() const;

  Bytes memory = Bytes(256 * kib);
  bool accepts = true;
  u8 reads_served = 4;
  cm::Answer answer = call.answer;
  u32 times_not_ready = 0;
  u8 not_ready_code = 1;

  std::vector<cm::Message> messages;  // that it has received
  cm::Request request;
  u32 peer_number = 0;
  u32 expected = 0;

 private:
  struct Read {
    u32 first, packets;
    u64 address;
  };

  u32 mtu() const { return 128U << (request.mtu_and_rnr_retries >> 4); }
  void receive(const cm::Message& message);
  bool allows(const RemoteAccess& access, u32 sequence);
  void execute(const Packet& packet);
  void repeat(const Packet& packet);
  u32 respond(u32 sequence, const RemoteAccess& access);

  std::function<void(Bytes)> transmit_;
  std::deque<Read> remembered_;
  std::span<u8> rest_of_write_;
  bool has_complained_ = false;
  bool is_in_error_ = false;
};

struct Faults {
  double loss = 0, duplication = 0, delay = 0, damage = 0, full_port = 0;
};

class Network : public Port {
 public:
  static constexpr u64 latency_ns = 5 * us;

  explicit Network(u64 seed = 1, size_t frame_bytes = 1514)
      : random(seed), device(*this, random()), frame_bytes_(frame_bytes) {}

  // Moves time on until the condition holds. False if it does not within that long.
  bool run_until(const std::function<bool()>& condition, u64 most_ns = 60'000 * ms);
  void run_for(u64 ns) {
    run_until([] { return false; }, ns);
  }

  Station own() const override { return requester_station; }
  size_t largest_frame() const override { return frame_bytes_; }
  std::optional<Mac> next_hop(u32 /*address*/) override { return peer_mac; }
  bool can_transmit() override { return !happens(faults.full_port); }
  void transmit(std::span<const u8> frame) override;

  std::mt19937_64 random;
  Device device;
  ModelPeer peer{[this](Bytes frame) { carry(std::move(frame)); }};
  u64 now_ns = 1;
  Faults faults;
  std::optional<Mac> peer_mac = responder_station.mac;
  std::function<bool(const Packet&)> loses = [](const Packet&) { return false; };
  std::vector<Envelope> sent;  // by the device

 private:
  bool happens(double chance) { return std::bernoulli_distribution(chance)(random); }
  void carry(Bytes frame);

  size_t frame_bytes_;
  std::multimap<u64, Bytes> on_the_way_;
};

}  // namespace farseal::roce::test
