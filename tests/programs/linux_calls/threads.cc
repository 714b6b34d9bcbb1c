// Threads that wait, for each other, for time or for pages.
#include <linux/futex.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "tests/programs/linux_calls/support.h"

namespace linux_calls {
namespace {

using namespace std::chrono_literals;

// Under a long link delay, the other thread is still waiting for the page when it goes.
void unmap_during_a_fault() {
  char* start = map(page);
  stamp(start, page);
  push_everything_out();
  std::atomic<bool> calling{false};
  std::thread waiter([&] {
    calling = true;
    syscall(SYS_futex, start, FUTEX_WAIT_PRIVATE, -1, nullptr);
  });
  while (!calling) sched_yield();
  CHECK(munmap(start, page) == 0);
  waiter.join();
  CHECK(is_zero(map(page, PROT_READ, start, MAP_FIXED_NOREPLACE), page));
}

void blocked_signals() {
  std::thread([] {
    sigset_t pipe;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, nullptr);
    CHECK(raise(SIGPIPE) == 0);
  }).join();
  std::thread([] {}).join();
}

void faults_beside_a_spinner() {
  std::atomic<bool> done{false};
  const std::jthread spinner([&] {
    while (!done) continue;
  });
  char* start = map(large);
  stamp(start, large);
  CHECK(is_stamped(start, 0, large));
  done = true;
}

void threads() {
  std::mutex mutex;
  std::condition_variable changed;
  int arrived = 0;
  std::set<pid_t> ids;
  for (int round = 1; round <= 3; ++round) {
    std::vector<std::jthread> pool(60);
    for (std::jthread& thread : pool) {
      thread = std::jthread([&] {
        std::vector<char> own(64 * page);
        stamp(own.data(), own.size());
        std::unique_lock held(mutex);
        ids.insert(gettid());
        ++arrived;
        changed.notify_all();
        changed.wait(held, [&] { return arrived == round * 60; });
        CHECK(is_stamped(own.data(), 0, own.size()));
      });
    }
  }
  CHECK(ids.size() == 180);
}

void preemption() {
  std::atomic<bool> set{false};
  const std::jthread setter([&] {
    std::this_thread::sleep_for(5ms);
    set = true;
  });
  while (!set) continue;
}

void clocks() {
  const auto start = std::chrono::steady_clock::now();
  std::this_thread::sleep_for(30ms);
  std::mutex mutex;
  std::unique_lock held(mutex);
  CHECK(!std::condition_variable().wait_for(held, 30ms, [] { return false; }));
  CHECK(!std::condition_variable().wait_until(held, std::chrono::system_clock::now() + 30ms,
                                              [] { return false; }));
  CHECK(std::chrono::steady_clock::now() - start >= 90ms);
}

// On one core. It compares CPU times, which the host's load stretches alike.
void a_nice_thread_gets_less() {
  std::atomic<bool> done{false};
  const auto used = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  const std::jthread nice([&] {
    CHECK(setpriority(PRIO_PROCESS, 0, 19) == 0);
    while (!done) continue;
    CHECK(used() < 400ms);
  });
  const auto start = used();
  while (used() - start < 600ms) continue;
  done = true;
}

// More threads than local pages, each of which wants one.
void crowd_of_readers() {
  constexpr size_t count = 100;
  volatile char* start = map(2 * count * page);
  stamp(start, 2 * count * page);
  std::atomic<bool> may_start = false;
  std::vector<std::jthread> readers;
  readers.reserve(count);
  for (size_t index = 0; index < count; ++index) {
    readers.emplace_back([&may_start, start, index] {
      may_start.wait(false);
      CHECK(start[index * page] == stamp_for(index * page));
    });
  }
  may_start = true;
  may_start.notify_all();
}

}  // namespace

Behaviours thread_behaviours() {
  return {
      {"unmap_during_a_fault", unmap_during_a_fault},
      {"blocked_signals", blocked_signals},
      {"faults_beside_a_spinner", faults_beside_a_spinner},
      {"threads", threads},
      {"preemption", preemption},
      {"clocks", clocks},
      {"a_nice_thread_gets_less", a_nice_thread_gets_less},
      {"crowd_of_readers", crowd_of_readers},
  };
}

}  // namespace linux_calls
