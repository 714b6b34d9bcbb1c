// The software RNIC's threads. One thread is one polling loop for all the queue pairs and the packet queue's
// client. Of several, the first has the client to itself and the others share the queue pairs. Each sleeps
// when it has nothing to do.
#pragma once

#include <atomic>
#include <deque>
#include <thread>

#include "base/posix/flag.h"
#include "fabric/rnic/device_memory.h"
#include "fabric/rnic/ring_server.h"

namespace farseal::rnic {

class Engine final : public fabric::PacketPort {
 public:
  // `threads` is from 1 to max_threads.
  Engine(DeviceMemory& device, RingServer& requester, size_t threads = 1);
  ~Engine() { stop(); }

  // The eventfd that wakes every thread.
  int doorbell() const { return doorbell_.descriptor(); }
  void pin(size_t thread, int cpu);

  // Null detaches. The previous client is not called once this returns.
  void attach(fabric::PacketClient* client);

  // For the attached client or, while there is none, for any one thread.
  u64 now_ns() override;
  std::optional<u64> send(std::span<const u8> request, u64 tag = 0) override;
  std::optional<Received> receive(std::span<u8, fabric::max_packet_bytes> reply) override;

  void wake_server();

 private:
  struct Loop {
    bool carries_requests = false;
    std::optional<Share> share;
    // Only one of several sleepers gets to read the doorbell, and that one raises this for the others.
    std::optional<posix::Flag> relay;
    std::thread thread;
  };

  void run(const Loop& loop);
  fabric::PacketClient* poll_client();
  // Returns whether work has come, for all that is known.
  bool sleep(const Loop& loop, const fabric::PacketClient::Rest& rest);
  void stop();

  DeviceMemory& device_;
  RingServer& requester_;
  posix::Flag doorbell_;
  std::deque<Loop> loops_;
  std::atomic<fabric::PacketClient*> wanted_client_{nullptr};
  std::atomic<fabric::PacketClient*> client_{nullptr};
  std::atomic<bool> stopping_{false};
  // Of the packet queue. Every loop reads the members above, so this has a cache line of its own.
  alignas(cache_line_bytes) std::atomic<bool> has_moved_packet_{false};
};

}  // namespace farseal::rnic
