#include "fabric/rnic/engine.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/threads.h"

namespace farseal::rnic {
namespace {

// After this long with no work the engine offers its core to others, which matters when the compute node
// is waiting for that same core.
constexpr u64 share_core_after_ns = 50'000;
constexpr u64 sleep_after_ns = 2'000'000;
constexpr u64 polls_per_clock_reading = 128;
constexpr fabric::PacketClient::Rest until_doorbell{.descriptor = -1, .longest_ns = posix::forever};

}  // namespace

Engine::Engine(DeviceMemory& device, RingServer& requester)
    : device_(device),
      requester_(requester),
      doorbell_(posix::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create the RNIC's doorbell")),
      thread_(posix::start_quiet_thread("farseal-rnic", [this] { run(); })) {}

Engine::~Engine() {
  stopping_ = true;
  eventfd_write(doorbell(), 1);
  thread_.join();
}

void Engine::pin_to(int cpu) { posix::pin_thread(thread_.native_handle(), cpu); }

void Engine::attach(fabric::PacketClient* client) {
  wanted_client_ = client;
  eventfd_write(doorbell(), 1);
  while (client_ != client) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

u64 Engine::now_ns() { return posix::monotonic_ns(); }

std::optional<u64> Engine::send(std::span<const u8> request, u64 tag) {
  if (!device_.requests.push(request, tag)) return std::nullopt;
  const u64 timestamp = now_ns();
  wake_server();
  return timestamp;
}

std::optional<Engine::Received> Engine::receive(std::span<u8, fabric::max_packet_bytes> reply) {
  const std::optional<fabric::PacketHeader> header = device_.replies.pop(reply);
  if (!header) return std::nullopt;
  return Received{header->size, now_ns(), header->tag};
}

void Engine::wake_server() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (device_.server_asleep.load(std::memory_order_relaxed) == 0) return;
  device_.server_asleep = 0;
  posix::futex_wake(device_.server_asleep);
}

void Engine::run() {
  u64 empty_polls = 0;
  u64 idle_since_ns = 0;
  while (!stopping_.load(std::memory_order_relaxed)) {
    fabric::PacketClient* client = wanted_client_.load(std::memory_order_acquire);
    if (client != client_.load(std::memory_order_relaxed)) client_ = client;
    if (client != nullptr) client->poll(*this);

    if (requester_.poll()) {
      empty_polls = 0;
    } else if (++empty_polls % polls_per_clock_reading == 0) {
      const u64 now = now_ns();
      if (empty_polls == polls_per_clock_reading) idle_since_ns = now;
      const auto rest = client != nullptr ? client->rest(now) : until_doorbell;
      if (rest && now - idle_since_ns > sleep_after_ns) {
        if (sleep(*rest)) empty_polls = 0;
      } else if (now - idle_since_ns > share_core_after_ns) {
        sched_yield();
      }
    }
  }
}

bool Engine::sleep(const fabric::PacketClient::Rest& rest) {
  device_.engine_asleep = 1;
  bool wanted = requester_.poll();
  if (!wanted) {
    std::array<pollfd, 2> wakers{{{doorbell(), POLLIN, 0}, {rest.descriptor, POLLIN, 0}}};
    const int timeout_ms =
        rest.longest_ns == posix::forever ? -1 : static_cast<int>(rest.longest_ns / 1'000'000);
    wanted = ::poll(wakers.data(), wakers.size(), timeout_ms) > 0;
    eventfd_t rings = 0;
    if (wakers[0].revents != 0) eventfd_read(doorbell(), &rings);
  }
  device_.engine_asleep = 0;
  return wanted;
}

}  // namespace farseal::rnic
