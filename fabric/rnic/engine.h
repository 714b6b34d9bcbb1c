// The software RNIC's thread: one polling loop for the requester and the packet queue's client. It sleeps
// when there is nothing to do.
#pragma once

#include <atomic>
#include <thread>

#include "base/posix/descriptor.h"
#include "fabric/rnic/device_memory.h"
#include "fabric/rnic/ring_server.h"

namespace farseal::rnic {

class Engine final : public fabric::PacketPort {
 public:
  Engine(DeviceMemory& device, RingServer& requester);
  ~Engine();

  // The eventfd that wakes the engine.
  int doorbell() const { return doorbell_.get(); }
  void pin_to(int cpu);

  // Null detaches. The previous client is not called once this returns.
  void attach(fabric::PacketClient* client);

  // For the attached client or, while there is none, for any one thread.
  u64 now_ns() override;
  std::optional<u64> send(std::span<const u8> request, u64 tag = 0) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

  void wake_server();

 private:
  void run();
  // Returns false if the rest merely ran out.
  bool sleep(const fabric::PacketClient::Rest& rest);

  DeviceMemory& device_;
  RingServer& requester_;
  posix::Descriptor doorbell_;
  std::atomic<fabric::PacketClient*> wanted_client_{nullptr};
  std::atomic<fabric::PacketClient*> client_{nullptr};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace farseal::rnic
