// A server whose every request faults in an awkward place. A request is the name of that place. The reply is
// "overlapped" if other requests ran during the fault, "alone" if none did, and "corrupt" if state was lost.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <shared_mutex>
#include <string>
#include <thread>

#include "base/posix/raw_syscall.h"
#include "farseal.h"
#include "tests/programs/check.h"

extern "C" void fault_with_vectors(const volatile char* far, void* registers);
extern "C" void fault_with_red_zone(const volatile char* far, void* words);
extern "C" void fault_with_integers(const volatile char* far, void* words);
extern "C" uint64_t fault_with_flags(const volatile char* far);

namespace {

constexpr size_t page_bytes = 4096;
constexpr size_t page_count = 4096;  // well over --local, so that the first ones are remote
constexpr size_t pool_threads = 32;
constexpr char filler = 0x5a;

using farseal::posix::raw_syscall;
using Far = const volatile char*;

volatile char* region;
std::atomic<uint64_t> requests_started{0};
std::atomic<uint64_t> events{0};

thread_local volatile uint64_t own_number;

bool with_thread_local(Far far, uint64_t number) {
  own_number = number;
  const pthread_t self = pthread_self();
  return *far == filler && own_number == number && pthread_equal(self, pthread_self()) != 0;
}

bool with_errno(Far far, uint64_t number) {
  volatile int& error = errno;
  error = static_cast<int>(number + 1000);
  return *far == filler && error == static_cast<int>(number + 1000);
}

bool with_exception(Far far, uint64_t number) {
  try {
    try {
      throw std::runtime_error(std::to_string(number));
    } catch (...) {
      if (*far != filler) return false;
      throw;
    }
  } catch (const std::runtime_error& error) {
    return error.what() == std::to_string(number);
  }
}

bool with_rounding_mode(Far far, uint64_t number) {
  const int mode = std::array{FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}[number % 3];
  std::fesetround(mode);
  const unsigned sse_control = __builtin_ia32_stmxcsr();
  const bool kept = *far == filler && std::fegetround() == mode && __builtin_ia32_stmxcsr() == sse_control;
  std::fesetround(FE_TONEAREST);
  return kept;
}

template <size_t Words, void (*Fault)(Far, void*)>
bool with_words(Far far, uint64_t number) {
  std::array<uint64_t, Words> before{};
  std::iota(before.begin(), before.end(), number << 32);
  std::array<uint64_t, Words> after = before;
  Fault(far, after.data());
  return after == before;
}

bool with_flags(Far far, uint64_t /*number*/) { return (fault_with_flags(far) & 0x401) == 0x401; }

// The lock must still exclude: nobody else may pass through while the holder waits for its page.
template <typename Lock>
bool under_lock(Far far, uint64_t number) {
  static Lock lock;
  static volatile uint64_t holder;
  const std::lock_guard held(lock);
  holder = number;
  return *far == filler && holder == number;
}

template <useconds_t BackOff>
class HandMadeLock {
 public:
  void lock() {
    while (held_.exchange(true)) {
      if (BackOff > 0) usleep(BackOff);
    }
  }
  void unlock() { held_ = false; }

 private:
  std::atomic<bool> held_{false};
};

// The C library's own lock, which is no pthread call.
struct StdioLock {
  static void lock() { flockfile(stdout); }
  static void unlock() { funlockfile(stdout); }
};

bool in_static_initialiser(Far far, uint64_t /*number*/) {
  static const char first = *far;
  return first == filler && *far == filler;
}

// Each request waits for the one before it, which may not have its page yet.
bool before_signalling(Far far, uint64_t /*number*/) {
  static std::mutex mutex;
  static std::condition_variable changed;
  static std::atomic<uint64_t> tickets{0};
  static uint64_t turn = 0;
  const uint64_t ticket = tickets++;
  const bool intact = ticket % 2 == 1 || *far == filler;
  std::unique_lock held(mutex);
  changed.wait(held, [&] { return turn == ticket; });
  ++turn;
  changed.notify_all();
  return intact && *far == filler;
}

// A long sleep must not be cut short to let a suspended request run.
bool before_sleeping(Far far, uint64_t /*number*/) {
  const timespec nap{0, 30'000'000};
  const auto end = std::chrono::steady_clock::now() + std::chrono::nanoseconds(nap.tv_nsec);
  return *far == filler && nanosleep(&nap, nullptr) == 0 && std::chrono::steady_clock::now() >= end;
}

bool on_one_page(Far /*far*/, uint64_t /*number*/) { return region[page_count / 2 * page_bytes] == filler; }

bool on_each_core(Far far, uint64_t /*number*/) {
  for (int core = 0; core < get_nprocs(); ++core) {
    cpu_set_t one{};
    CPU_SET(core, &one);
    if (sched_setaffinity(0, sizeof(one), &one) == 0 && sched_getcpu() != core) return false;
  }
  return *far == filler;
}

// Every other request faults with one more signal let through.
bool with_signal_mask(Far far, uint64_t number) {
  sigset_t extra;
  sigset_t before;
  sigset_t after;
  sigemptyset(&extra);
  sigaddset(&extra, SIGUSR2);
  pthread_sigmask(number % 2 == 0 ? SIG_BLOCK : SIG_UNBLOCK, &extra, &before);
  const bool is_filled = *far == filler;
  pthread_sigmask(SIG_SETMASK, &before, &after);
  return is_filled && (sigismember(&after, SIGUSR2) == 1) == (number % 2 == 0);
}

const std::map<std::string, bool (*)(Far, uint64_t)> places{
    {"thread_local", with_thread_local},
    {"errno", with_errno},
    {"exception", with_exception},
    {"rounding_mode", with_rounding_mode},
    {"vector_registers", with_words<64, fault_with_vectors>},
    {"integer_registers", with_words<14, fault_with_integers>},
    {"signal_mask", with_signal_mask},
    {"red_zone", with_words<16, fault_with_red_zone>},
    {"flags", with_flags},
    {"mutex", under_lock<std::mutex>},
    {"recursive_mutex", under_lock<std::recursive_mutex>},
    {"rwlock", under_lock<std::shared_mutex>},
    {"spin_lock", under_lock<HandMadeLock<0>>},
    {"sleeping_lock", under_lock<HandMadeLock<10'000>>},
    {"stdio_lock", under_lock<StdioLock>},
    {"static_initialiser", in_static_initialiser},
    {"condition_variable", before_signalling},
    {"sleep", before_sleeping},
    {"own_core", on_each_core},
    {"same_page", on_one_page},
};

// Returns the worker's id once three requests are here. The signal mask keeps the watchdog from moving them
// on.
std::string meet() {
  static std::atomic<int> arrived{0};
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  for (++arrived; arrived < 3;) sched_yield();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return std::to_string(gettid());
}

// Returns once every thread of a worker's pool is here.
std::string gather() {
  static std::atomic<size_t> arrived{0};
  for (++arrived; arrived < pool_threads;) usleep(1000);
  return "gathered";
}

std::string take_robust_mutex() {
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_t mutex;
  pthread_mutex_init(&mutex, &robust);
  return pthread_mutex_lock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0 ? "taken" : "refused";
}

// The C library, which Farseal stands in front of, sees neither call.
char read_after_raw_call(std::string_view name) {
  const uint64_t every_signal = ~uint64_t{0};
  CHECK((name == "raw_madvise" ? raw_syscall(SYS_madvise, region, page_bytes, MADV_DONTNEED)
                               : raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, &every_signal, nullptr, 8)) == 0);
  return *region;
}

size_t answer(void* /*context*/, const void* request, size_t request_bytes, void* reply) {
  const std::string name(static_cast<const char*>(request), request_bytes);
  if (name == "oversized_reply") return FARSEAL_MAX_MESSAGE + 1;
  if (name.starts_with("raw_")) return *static_cast<char*>(reply) = read_after_raw_call(name), 1;
  if (name == "robust") return take_robust_mutex().copy(static_cast<char*>(reply), FARSEAL_MAX_MESSAGE);
  if (name == "meet") return meet().copy(static_cast<char*>(reply), FARSEAL_MAX_MESSAGE);
  if (name == "gather") return gather().copy(static_cast<char*>(reply), FARSEAL_MAX_MESSAGE);
  const auto place = places.find(name);
  if (place == places.end()) return 0;

  const uint64_t number = requests_started++;
  const uint64_t events_before = ++events;
  const bool intact = place->second(region + number * page_bytes, number);
  const std::string_view verdict = !intact ? "corrupt" : events++ == events_before ? "alone" : "overlapped";
  return verdict.copy(static_cast<char*>(reply), verdict.size());
}

}  // namespace

int main() {
  farseal_pager* pager = farseal_open(nullptr);
  CHECK(pager != nullptr);
  region = static_cast<char*>(farseal_map(pager, page_count * page_bytes));
  CHECK(region != nullptr);
  for (size_t page = 0; page < page_count; ++page) region[page * page_bytes] = filler;
  CHECK(farseal_serve(pager, answer, nullptr) == 0);
  farseal_close(pager);
}
