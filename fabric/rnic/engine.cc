#include "fabric/rnic/engine.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/posix/clock.h"
#include "base/posix/threads.h"

namespace farseal::rnic {
namespace {

// After this long with no work the engine offers its core to others, which matters when the compute node
// is waiting for that same core.
constexpr u64 share_core_after_ns = 50'000;
constexpr u64 sleep_after_ns = 2'000'000;
constexpr u64 polls_per_clock_reading = 128;
constexpr fabric::PacketClient::Rest until_doorbell{.descriptor = -1, .longest_ns = posix::forever};

u32 queue_pair_bits(const std::optional<Share>& share) {
  u32 bits = 0;
  if (!share) return bits;
  for (size_t index = share->first; index < max_queue_pairs; index += share->threads) bits |= 1U << index;
  return bits;
}

}  // namespace

Engine::Engine(DeviceMemory& device, RingServer& requester, size_t threads)
    : device_(device), requester_(requester), loops_(threads) {
  loops_[0].carries_requests = true;
  if (threads == 1) loops_[0].share.emplace();
  for (size_t index = 1; index < threads; ++index) loops_[index].share = Share{index - 1, threads - 1};
  for (Loop& loop : loops_) {
    if (threads > 1) loop.relay.emplace();
  }
  try {
    for (Loop& loop : loops_) {
      loop.thread = posix::start_quiet_thread(loop.share ? "farseal-rnic" : "farseal-packets",
                                              [this, &loop] { run(loop); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

void Engine::stop() {
  stopping_ = true;
  doorbell_.raise();
  for (Loop& loop : loops_) {
    if (loop.thread.joinable()) loop.thread.join();
  }
}

void Engine::pin(size_t thread, int cpu) { posix::pin_thread(loops_.at(thread).thread.native_handle(), cpu); }

void Engine::attach(fabric::PacketClient* client) {
  wanted_client_ = client;
  doorbell_.raise();
  while (client_ != client) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

u64 Engine::now_ns() { return posix::monotonic_ns(); }

std::optional<u64> Engine::send(std::span<const u8> request, u64 tag) {
  if (!device_.requests.push(request, tag)) return std::nullopt;
  const u64 timestamp = now_ns();
  has_moved_packet_.store(true, std::memory_order_relaxed);
  wake_server();
  return timestamp;
}

std::optional<Engine::Received> Engine::receive(std::span<u8, fabric::max_packet_bytes> reply) {
  const std::optional<fabric::PacketHeader> header = device_.replies.pop(reply);
  if (!header) return std::nullopt;
  has_moved_packet_.store(true, std::memory_order_relaxed);
  return Received{header->size, now_ns(), header->tag};
}

void Engine::wake_server() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (device_.server_asleep.load(std::memory_order_relaxed) == 0) return;
  device_.server_asleep = 0;
  posix::futex_wake(device_.server_asleep);
}

void Engine::run(const Loop& loop) {
  u64 empty_polls = 0;
  u64 idle_since_ns = 0;
  while (!stopping_.load(std::memory_order_relaxed)) {
    fabric::PacketClient* client = loop.carries_requests ? poll_client() : nullptr;
    const bool is_busy = loop.share ? requester_.serve(*loop.share)
                                    : has_moved_packet_.exchange(false, std::memory_order_relaxed);
    if (is_busy) {
      empty_polls = 0;
    } else if (++empty_polls % polls_per_clock_reading == 0) {
      const u64 now = now_ns();
      if (empty_polls == polls_per_clock_reading) idle_since_ns = now;
      const auto rest = client != nullptr ? client->rest(now) : until_doorbell;
      if (rest && now - idle_since_ns > sleep_after_ns) {
        if (sleep(loop, *rest)) empty_polls = 0;
      } else if (now - idle_since_ns > share_core_after_ns) {
        sched_yield();
      }
    }
  }
}

fabric::PacketClient* Engine::poll_client() {
  fabric::PacketClient* client = wanted_client_.load(std::memory_order_acquire);
  if (client != client_.load(std::memory_order_relaxed)) client_ = client;
  if (client != nullptr) client->poll(*this);
  return client;
}

// A thread that the doorbell woke for another's sake finds no work, and so is soon asleep again.
bool Engine::sleep(const Loop& loop, const fabric::PacketClient::Rest& rest) {
  const u32 own_bits = queue_pair_bits(loop.share);
  device_.engine_asleep |= own_bits;
  bool has_work = loop.share && requester_.serve(*loop.share);
  if (!has_work) {
    std::array<pollfd, 3> wakers{{{doorbell(), POLLIN, 0},
                                  {loop.relay ? loop.relay->descriptor() : -1, POLLIN, 0},
                                  {rest.descriptor, POLLIN, 0}}};
    const int timeout_ms =
        rest.longest_ns == posix::forever ? -1 : static_cast<int>(rest.longest_ns / 1'000'000);
    ::poll(wakers.data(), wakers.size(), timeout_ms);
    eventfd_t rings = 0;
    if (wakers[0].revents != 0 && eventfd_read(doorbell(), &rings) == 0) {
      for (const Loop& other : loops_) {
        if (&other != &loop) other.relay->raise();
      }
    }
    if (wakers[1].revents != 0) eventfd_read(wakers[1].fd, &rings);
    has_work = wakers[2].revents != 0;
  }
  device_.engine_asleep &= ~own_bits;
  return has_work;
}

}  // namespace farseal::rnic
