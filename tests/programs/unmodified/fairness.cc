// Threads that fault or map memory without end must not keep another from getting on.
#include <sched.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

long faults_so_far() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;  // each fault is a sleep
}

// The reader runs only when the others let it, by which time they have usually evicted its page. It prints
// the most times that one read had to fault.
SCENARIO(alone_reader_among_writers) {
  const Pages pages = Pages::map(many_pages).fill(1);
  const auto write_for_ever = [] {
    for (const Pages own = Pages::map(many_pages);;) {
      for (size_t index = 0; index < own.count; ++index)
        *static_cast<volatile uint64_t*>(own.part(index, 1).words) = 1;
    }
  };
  const pid_t child = in_child(write_for_ever);
  for (int count = 0; count < 32; ++count) std::thread(write_for_ever).detach();
  const sched_param none{};
  CHECK(sched_setscheduler(0, SCHED_IDLE, &none) == 0);
  long most = 0;
  for (size_t index = 0; index < 8; ++index) {
    const Pages two = pages.part(index * 16, 2);
    const long before = faults_so_far();
    uint64_t across = 0;  // one instruction, which needs both pages
    asm volatile("mov -4(%1), %0" : "=r"(across) : "r"(two.words + page_words) : "memory");
    most = std::max(most, faults_so_far() - before);
    CHECK(across == (two.expected(page_words - 1, 1) >> 32 | two.expected(page_words, 1) << 32));
  }
  kill(child, SIGKILL);
  std::printf("%ld\npassed\n", most);
  std::fflush(stdout);
  _exit(0);
}

// Each call stops its thread for the supervisor. It prints how many were made before every thread had made
// ten.
SCENARIO(alone_every_thread_maps) {
  constexpr size_t thread_count = 32;
  std::atomic<size_t> finished = 0;
  std::atomic<long> calls = 0;
  std::vector<std::jthread> threads(thread_count);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int own = 1; finished < thread_count; ++own, ++calls) {
        munmap(Pages::map(1, PROT_NONE).words, page);
        if (own == 10) ++finished;
      }
    });
  }
  threads.clear();
  std::printf("%ld\n", calls.load());
}

}  // namespace
