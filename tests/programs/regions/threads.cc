// Signals, locks and stacks that meet far memory.
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csetjmp>
#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>
#include <vector>

#include "tests/programs/regions/region.h"

namespace {

const Region* shared = nullptr;
std::atomic<int> checks{0};

void check_shared() {
  CHECK(shared->holds(1));
  ++checks;
}

// Each fault that another thread serves is one.
long waits() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

sigset_t all_but(int number) {
  sigset_t signals;
  sigfillset(&signals);
  sigdelset(&signals, number);
  return signals;
}

// A signal takes the thread out of a fault that waits for the link, and the region then goes.
SCENARIO(alone_unmapping_after_an_abandoned_fault) {
  static sigjmp_buf abandoned;
  CHECK(signal(SIGALRM, [](int) { siglongjmp(abandoned, 1); }) != SIG_ERR);
  farseal_options options = FARSEAL_OPTIONS_INIT;
  options.local_bytes = Region::local_pages * page;
  options.link_delay_ns = 4'000'000;
  farseal_pager* pager = farseal_open(&options);
  CHECK(pager != nullptr);
  static int round;  // not in a register, for the jump
  for (round = 0; round < 20; ++round) {
    auto* start = static_cast<volatile char*>(farseal_map(pager, 2 * options.local_bytes));
    CHECK(start != nullptr);
    if (sigsetjmp(abandoned, 1) == 0) {
      ualarm(2000 + 3000 * round, 0);
      for (size_t index = 0;; ++index) start[index * 77 % (2 * Region::local_pages) * page] = 1;
    }
    CHECK(farseal_unmap(pager, const_cast<char*>(start)) == 0);
    usleep(2000);
  }
  farseal_close(pager);
}

SCENARIO(blocked_signals) {
  const Region region;
  shared = &region;
  region.fill(1);

  sigevent event{};
  event.sigev_notify = SIGEV_THREAD;
  event.sigev_notify_function = [](sigval) { check_shared(); };
  timer_t timer{};
  const itimerspec soon{{}, {0, 1}};
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &soon, nullptr) == 0);
  while (checks < 1) usleep(1000);

  const sigset_t blocked = all_but(SIGUSR1);
  pthread_attr_t attributes;
  pthread_t thread{};
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setsigmask_np(&attributes, &blocked) == 0);
  CHECK(pthread_create(
            &thread, &attributes, [](void*) -> void* { return check_shared(), nullptr; }, nullptr) == 0);
  CHECK(pthread_join(thread, nullptr) == 0);

  signal(SIGUSR1, [](int) { check_shared(); });
  const sigset_t waiting = all_but(SIGINT);
  pthread_sigmask(SIG_SETMASK, &waiting, nullptr);
  CHECK(raise(SIGUSR1) == 0 && sigsuspend(&blocked) == -1);
  CHECK(raise(SIGUSR1) == 0 && ppoll(nullptr, 0, nullptr, &blocked) == -1);
  CHECK(checks == 4);
}

SCENARIO(unsignalled_raw_signal_calls) {
  const Region region;
  region.fill(1);
  const uint64_t all = ~uint64_t{0};
  CHECK(raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, nullptr, sizeof(all)) == 0 && region.holds(1));
}

// A handler that interrupts a system call, or the program's own code, and makes calls of its own.
SCENARIO(handlers) {
  const Region region;
  shared = &region;
  region.fill(1);
  signal(SIGALRM, [](int) { getppid(), check_shared(); });
  ualarm(1000, 0);
  while (checks < 1) usleep(1000);
  signal(SIGBUS, [](int) { ++checks; });
  CHECK(raise(SIGBUS) == 0 && checks == 2 && region.holds(1));
}

// The tick is likely to come while a fault is being served.
SCENARIO(handler_that_faults) {
  const Region region;
  shared = &region;
  region.fill(1);
  signal(SIGALRM, [](int) { check_shared(); });
  ualarm(500, 0);
  while (checks < 1) CHECK(region.holds(1));
}

// Runs body() with the stack pointer at `top`, as Go does a goroutine, and with no system call.
void run_on(char* top, void (*body)()) {
  asm volatile("mov %%rsp, %%rbx; mov %0, %%rsp; call *%1; mov %%rbx, %%rsp"
               : "+D"(top), "+S"(body)
               :
               : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "memory", "cc");
}

// Go has tiny stacks and a roomy alternate one. Rust's alternate stack has little more room than the frame
// takes.
SCENARIO(tiny_stack) {
  const Region region;
  shared = &region;
  region.fill(1);
  for (const size_t room : {32 * size_t{1024}, size_t{2048}}) {
    const size_t bytes = (sysconf(_SC_MINSIGSTKSZ) + room + page - 1) / page * page;
    auto* guarded = static_cast<char*>(mmap(nullptr, page + bytes, read_write, anonymous, -1, 0));
    const stack_t alternate{guarded + page, 0, bytes};
    CHECK(mprotect(guarded, page, PROT_NONE) == 0 && sigaltstack(&alternate, nullptr) == 0);
    std::vector<char> neighbours(16 * page, 'n');
    run_on(neighbours.data() + neighbours.size(), check_shared);
    CHECK(std::all_of(neighbours.begin(), neighbours.end() - 512, [](char byte) { return byte == 'n'; }));
  }
}

SCENARIO(unsignalled_stack_in_a_region) {
  const Region region;
  shared = &region;
  region.fill(1);
  run_on(static_cast<char*>(farseal_map(region.pager, 8 * page)) + 8 * page, check_shared);
  CHECK(checks == 1);
}

SCENARIO(stopped_by_a_call_from_a_far_stack) {
  const Region region;
  shared = &region;
  run_on(region.at(32), [] { farseal_map(shared->pager, 1); });
}

SCENARIO(many_owned_locks_hold_only_their_own_pages) {
  const Region region;
  for (size_t index = 0; index < Region::local_pages / 2; ++index) {
    pthread_mutexattr_t attributes;
    auto* mutex = reinterpret_cast<pthread_mutex_t*>(region.at(index));
    CHECK(pthread_mutexattr_init(&attributes) == 0 &&
          pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST) == 0);
    CHECK(pthread_mutex_init(mutex, &attributes) == 0 && pthread_mutex_lock(mutex) == 0);
  }
  constexpr size_t pages = 6000;
  const auto* other = static_cast<volatile char*>(farseal_map(region.pager, pages * page));
  for (size_t index = 0; index < pages; ++index) CHECK(other[index * page] == 0);
}

// Linux reads the futex again when the sleeper has handled a signal, by which time the page could have left.
template <typename Wait, typename Wake>
void check_sleeper(const Region& region, Wait wait, Wake wake) {
  signal(SIGUSR1, [](int) { ++checks; });
  std::atomic<pid_t> id{0};
  std::thread sleeper([&] {
    id = gettid();
    wait();
  });
  const auto until_asleep = [&] {
    for (std::string call; call != std::to_string(SYS_futex); usleep(1000))
      std::ifstream("/proc/self/task/" + std::to_string(id) + "/syscall") >> call;
  };
  until_asleep();
  region.churn();
  const int before = checks;
  pthread_kill(sleeper.native_handle(), SIGUSR1);
  while (checks == before) usleep(1000);
  until_asleep();
  wake();
  sleeper.join();
}

pthread_mutex_t* make_mutex(void* place, int (*set)(pthread_mutexattr_t*, int), int value) {
  pthread_mutexattr_t attributes;
  auto* mutex = static_cast<pthread_mutex_t*>(place);
  CHECK(pthread_mutexattr_init(&attributes) == 0 && set(&attributes, value) == 0 &&
        pthread_mutex_init(mutex, &attributes) == 0);
  return mutex;
}

SCENARIO(locks) {
  CHECK(prctl(PR_SET_DUMPABLE, 1) == 0);  // for /proc, after setuid()
  const Region region;
  for (pthread_mutex_t* mutex :
       {make_mutex(region.at(0), pthread_mutexattr_settype, PTHREAD_MUTEX_NORMAL),
        make_mutex(region.at(1), pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED),
        make_mutex(region.at(2), pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT)}) {
    CHECK(pthread_mutex_lock(mutex) == 0);
    check_sleeper(
        region, [&] { CHECK(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0); },
        [&] { CHECK(pthread_mutex_unlock(mutex) == 0); });
  }
  auto* semaphore = reinterpret_cast<sem_t*>(region.at(3));
  CHECK(sem_init(semaphore, 0, 0) == 0);
  check_sleeper(
      region, [&] { CHECK(sem_wait(semaphore) == 0); }, [&] { sem_post(semaphore); });
  auto& flag = *new (region.at(4)) std::atomic<int>;
  check_sleeper(
      region, [&] { flag.wait(0); }, [&] { flag = 1, flag.notify_all(); });
  auto& mutex = *new (region.at(5)) std::mutex;
  auto& condition = *new (region.at(6)) std::condition_variable;
  check_sleeper(
      region,
      [&] {
        std::unique_lock lock(mutex);
        condition.wait(lock, [&] { return flag == 2; });
      },
      [&] { flag = 2, condition.notify_all(); });

  pthread_mutex_t* robust = make_mutex(region.at(7), pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
  std::thread([&] { pthread_mutex_lock(robust), region.churn(); }).join();
  CHECK(pthread_mutex_lock(robust) == EOWNERDEAD && pthread_mutex_consistent(robust) == 0 &&
        pthread_mutex_unlock(robust) == 0);
  for (int round = 0; region.is_resident(0) || region.is_resident(7); ++round)
    CHECK((region.churn(), round < 1000));
}

// The reader runs only when the others let it, by which time they could have evicted its pages again and
// again.
SCENARIO(alone_reader_among_writers) {
  const Region region;
  region.fill(1);
  std::vector<std::jthread> writers(16);
  for (size_t own = 0; own < writers.size(); ++own) {
    writers[own] = std::jthread([&, own] {
      for (size_t step = 0;; ++step) region.word(Region::pages / 2 + own * 32 + step * 7 % 32) = 1;
    });
  }
  const sched_param none{};
  CHECK(sched_setscheduler(0, SCHED_IDLE, &none) == 0);
  for (size_t index = 1; index < 64; index += 16) {
    const long before = waits();
    uint64_t across = 0;  // one instruction, which needs both pages
    asm volatile("mov -4(%1), %0" : "=r"(across) : "r"(region.at(index)) : "memory");
    CHECK(across >> 32 == index + 1 && waits() - before <= 8);
  }
  std::puts("passed");
  std::fflush(stdout);
  _exit(0);
}

// A program with one thread gives no work to the fault thread, and so never waits for it.
SCENARIO(alone_takes_its_own_faults) {
  const Region region;
  const int file = memfd_create("file", 0);
  const auto waits_in_a_scan = [&] {
    const long before = waits();
    for (size_t step = 0; step < Region::pages; ++step) {
      const uint64_t read = region.word(step * step % Region::pages);
      CHECK(write(file, &read, sizeof(read)) == sizeof(read));
    }
    return waits() - before;
  };
  region.fill(1);
  CHECK(waits_in_a_scan() < 20);
  std::thread([] {}).join();
  CHECK(waits_in_a_scan() > 100);
  stack_t stack{};
  CHECK(sigaltstack(nullptr, &stack) == 0 && stack.ss_flags == SS_DISABLE);
  region.fill(2);  // pages that were clean before must have stayed protected
  CHECK(region.holds(2));
}

}  // namespace
