// An ordinary Linux program. Each argument names a behaviour to check, or a way to end.
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/programs/check.h"
#include "unikernel/calls.h"

namespace {

using namespace std::chrono_literals;

constexpr size_t page = 4096;
constexpr size_t large = 16 << 20;  // several times the tests' --local

std::array<volatile char, large> zeroed_data;
volatile int initialised_data = 42;

char* map(size_t bytes, int protection = PROT_READ | PROT_WRITE, void* where = nullptr, int flags = 0) {
  void* start = mmap(where, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  CHECK(start != MAP_FAILED);
  return static_cast<char*>(start);
}

char stamp_for(size_t offset) { return static_cast<char>(offset / page % 251 + 1); }

void stamp(volatile char* start, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += page) start[offset] = stamp_for(offset);
}

bool is_stamped(const volatile char* start, size_t first, size_t end) {
  for (size_t offset = first; offset < end; offset += page) {
    if (start[offset] != stamp_for(offset)) return false;
  }
  return true;
}

bool is_zero(const char* start, size_t bytes) {
  return std::all_of(start, start + bytes, [](char byte) { return byte == 0; });
}

void push_everything_out() {
  char* other = map(large);
  stamp(other, large);
  CHECK(munmap(other, large) == 0);
}

void data_and_stack() {
  std::array<volatile char, 6 << 20> on_stack;
  stamp(on_stack.data(), on_stack.size());
  CHECK(zeroed_data[large / 2] == 0 && initialised_data == 42);
  stamp(zeroed_data.data(), large);
  initialised_data = 43;
  CHECK(is_stamped(on_stack.data(), 0, on_stack.size()) && is_stamped(zeroed_data.data(), 0, large));
  CHECK(initialised_data == 43);
}

void heap() {
  std::map<uint64_t, std::string> strings;
  for (uint64_t key = 0; key < 20'000; ++key)
    strings[key * 7919 % 20'011].assign(key * 7919 % 20'011 % 900, 'x');
  for (const auto& [key, text] : strings) CHECK(text == std::string(key % 900, 'x'));
  char* start = static_cast<char*>(sbrk(large));
  stamp(start, large);
  CHECK(is_stamped(start, 0, large));
  CHECK(brk(start) == 0 && sbrk(large) == start && is_zero(start + page, large - page));
}

void discarding() {
  char* start = map(large);
  stamp(start, large);
  CHECK(madvise(start + page, 2 * page, MADV_DONTNEED) == 0);      // remote by now
  CHECK(madvise(start + large - page, page, MADV_DONTNEED) == 0);  // still local
  CHECK(munmap(start + 4 * page, page) == 0);
  CHECK(madvise(start, large, MADV_NORMAL) == -1 && errno == ENOMEM);
  map(2 * page, PROT_READ, start + 4 * page, MAP_FIXED);
  CHECK(mmap(start, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
  CHECK(is_zero(start + page, 2 * page) && is_zero(start + 4 * page, 2 * page) &&
        is_zero(start + large - page, page));
  CHECK(is_stamped(start, 0, page) && is_stamped(start, 3 * page, 4 * page) &&
        is_stamped(start, 6 * page, large - page));
}

void shared_memory() {
  auto* start =
      static_cast<char*>(mmap(nullptr, large, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  stamp(start, large);
  CHECK(madvise(start, large, MADV_DONTNEED) == 0 && is_stamped(start, 0, large));
}

// Code that is rewritten, evicted, and fetched into frames that held its older versions.
void rewritten_code() {
  constexpr size_t pages = 600;
  char* start = map(pages * page, PROT_READ | PROT_WRITE | PROT_EXEC);
  for (uint32_t round = 0; round < 12; ++round) {
    for (uint32_t index = 0; index < pages; ++index) {
      const uint64_t return_number = 0xb8 | uint64_t{round * 1000 + index} << 8 | uint64_t{0xc3} << 40;
      std::memcpy(start + index * page, &return_number, sizeof(return_number));
    }
    for (uint32_t call = 0; call < 3 * pages; ++call) {
      const uint32_t index = call * 7 % pages;
      CHECK(reinterpret_cast<uint32_t (*)()>(start + index * page)() == round * 1000 + index);
    }
  }
}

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

void remapping() {
  char* start = map(large + page);
  CHECK(mprotect(start + large, page, PROT_NONE) == 0);  // in the way of growth
  stamp(start, large);
  CHECK(mremap(start, large, 2 * large, 0) == MAP_FAILED && errno == ENOMEM);
  char* moved = static_cast<char*>(mremap(start, large, 2 * large, MREMAP_MAYMOVE));
  CHECK(moved != MAP_FAILED && moved != start && is_stamped(moved, 0, large) &&
        is_zero(moved + large, large));
  CHECK(is_zero(map(large, PROT_READ, start, MAP_FIXED_NOREPLACE), large));
  CHECK(mremap(moved, 2 * large, large / 2, 0) == moved && is_stamped(moved, 0, large / 2));
}

void protection() {
  char* start = map(large);
  stamp(start, large);
  CHECK(mprotect(start, large, PROT_NONE) == 0);
  CHECK(getrandom(start, 8, 0) == -1 && errno == EFAULT);
  push_everything_out();
  CHECK(mprotect(start, large, PROT_READ) == 0 && is_stamped(start, 0, large));
  CHECK(getrandom(start, 8, 0) == -1 && errno == EFAULT);

  CHECK(mprotect(start, page, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  const std::array<unsigned char, 6> return_seven{0xb8, 7, 0, 0, 0, 0xc3};
  std::memcpy(start, return_seven.data(), return_seven.size());
  push_everything_out();
  CHECK(reinterpret_cast<int (*)()>(start)() == 7);
}

void calls_on_absent_pages() {
  char* start = map(large);
  stamp(start, large);
  CHECK(getrandom(start + page - 16, 32, 0) == 32);
  const std::string written(start + page - 16, 32);
  push_everything_out();  // the kernel's write must have made the pages dirty
  CHECK(written != std::string(32, '\0') && std::string(start + page - 16, 32) == written);
  CHECK(syscall(SYS_futex, start + 8 * page, FUTEX_WAIT_PRIVATE, 0, nullptr) == -1 && errno == EAGAIN);
  const int zeros = open("/dev/zero", O_RDONLY);
  CHECK(read(zeros, start, large / 2) == large / 2 && is_zero(start, large / 2));
  CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, ~uintptr_t{0xfff}) == -1 && errno == EFAULT);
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

void descriptors() {
  const int copy = dup(STDOUT_FILENO);
  std::array<char, 8> text{"one two"};
  const std::array<iovec, 2> pieces{{{&text[4], 3}, {text.data(), 3}}};
  CHECK(copy > 2 && writev(copy, pieces.data(), 2) == 6 && close(copy) == 0);
  CHECK(write(copy, "x", 1) == -1 && errno == EBADF);
  CHECK(open("/no/such/file", O_RDONLY) == -1 && errno == ENOENT);
  CHECK(dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO) == STDOUT_FILENO &&
        write(STDOUT_FILENO, "x", 1) == 1);
}

void print_entropy() {
  uint64_t value = 0;
  CHECK(getrandom(&value, sizeof(value), 0) == sizeof(value));
  std::printf("%lx\n", value);
}

void unknown_calls() {
  for (int repeat = 0; repeat < 3; ++repeat) CHECK(syscall(SYS_swapoff, nullptr) == -1 && errno == ENOSYS);
  CHECK(fork() == -1 && errno == ENOSYS);
}

void harmless_probes() {
  constexpr long statmount = 457;
  for (const long number :
       {long{SYS_pidfd_open}, long{SYS_pkey_alloc}, long{SYS_membarrier}, long{SYS_capget},
        long{SYS_landlock_create_ruleset}, long{SYS_io_setup}, statmount})
    CHECK(syscall(number, -1L, -1L, -1L, -1L) == -1);
}

bool is_local(const char* address) {
  return syscall(farseal::kernel::call_machine_fact, farseal::kernel::fact_frame, address) > 0;
}

// Under a cap of 2 MiB.
void locked_pages_stay() {
  constexpr size_t half = 512 << 10;
  rlimit limit{};
  CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == 2 * half);
  const int file = memfd_create("locked", 0);
  CHECK(ftruncate(file, half) == 0);
  char* own = map(half + page);
  auto* shared = static_cast<char*>(mmap(nullptr, half, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  const auto count_local = [=] {
    size_t bytes = 0;
    for (size_t offset = 0; offset < half; offset += page)
      bytes += (is_local(own + offset) ? page : 0) + (is_local(shared + offset) ? page : 0);
    return bytes;
  };
  for (char* start : {own, shared}) stamp(start, half);
  push_everything_out();
  CHECK(count_local() < 2 * half && mlock(own, half) == 0 && mlock(shared, half) == 0);
  CHECK(mlock(own + half, 1) == -1 && errno == ENOMEM && mlockall(MCL_CURRENT) == -1 && errno == ENOMEM);
  for (int round = 0; round < 2; ++round) push_everything_out();
  CHECK(count_local() == 2 * half && is_stamped(own, 0, half) && is_stamped(shared, 0, half));

  std::array<char, 200> refusal{};
  const auto resize = [&](size_t bytes) {
    return syscall(farseal::kernel::call_resize, bytes, refusal.data(), refusal.size() - 1);
  };
  CHECK(resize(3 * half) > 0 && std::strstr(refusal.data(), "locked 1024 KiB") != nullptr);
  CHECK(munlockall() == 0 && resize(half) == 0 && count_local() < 2 * half);
  CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == half / 2);
}

// Under a cap of 2 MiB, which the copies and their originals would fill together.
void locked_copies() {
  constexpr size_t bytes = 1 << 20;
  const int file = memfd_create("copied", 0);
  CHECK(write(file, map(bytes), bytes) == bytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_LOCKED, file, 0);
  CHECK(start != MAP_FAILED);
  push_everything_out();
  CHECK(is_local(static_cast<char*>(start)) && munmap(start, bytes) == 0);
}

// Under a cap of 64 MiB.
void everything_locked() {
  CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == -1 && errno == ENOMEM);
  const char* untouched = map(page);
  CHECK(mlockall(MCL_CURRENT) == 0);
  stamp(map(5 * large), 5 * large);
  CHECK(is_local(untouched) && is_local(const_cast<char*>(&zeroed_data[large / 2])));
  CHECK(setuid(65534) == 0 && mlockall(MCL_FUTURE) == 0 &&
        mmap(nullptr, 2 * large, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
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

// The unikernel's own limits, as docs/unikernel.md gives them.
void limit_on_mappings() {
  constexpr size_t pages = 70'000;
  char* start = map(pages * page);
  size_t index = 1;
  while (index < pages && mprotect(start + index * page, page, PROT_NONE) == 0) index += 2;
  CHECK(errno == ENOMEM && index > 65'500 && index < 65'536);
  CHECK(mmap(nullptr, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED && errno == ENOMEM);
  CHECK(munmap(start, pages * page) == 0 && munmap(map(page), page) == 0);
}

void limit_on_descriptors() {
  CHECK(dup2(STDIN_FILENO, 65'535) == 65'535 && dup2(STDIN_FILENO, 65'536) == -1 && errno == EBADF);
  const rlimit most{1 << 20, 1 << 20};
  const rlimit more{1 << 20, (1 << 20) + 1};
  CHECK(setrlimit(RLIMIT_NOFILE, &more) == -1 && errno == EPERM && setrlimit(RLIMIT_NOFILE, &most) == 0);
}

void limit_on_a_file() {
  constexpr off_t most = off_t{1} << 40;
  const int file = memfd_create("large", 0);
  CHECK(pwrite(file, "x", 1, most - 1) == 1 && pwrite(file, "x", 1, most) == -1 && errno == EFBIG);
  CHECK(ftruncate(file, most + 1) == -1 && errno == EFBIG && close(file) == 0);
}

void limit_on_queued_signals() {
  sigset_t blocked;
  CHECK(sigemptyset(&blocked) == 0 && sigaddset(&blocked, SIGRTMIN) == 0);
  CHECK(sigprocmask(SIG_BLOCK, &blocked, nullptr) == 0);
  for (int count = 0; count < 4096; ++count) CHECK(sigqueue(getpid(), SIGRTMIN, {}) == 0);
  CHECK(sigqueue(getpid(), SIGRTMIN, {}) == -1 && errno == EAGAIN);
}

void limit_on_a_local_datagram() {
  std::array<int, 2> ends{};
  constexpr ssize_t most = 212'960;
  const char* bytes = map(most + 1);
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) == 0);
  CHECK(write(ends[0], bytes, most + 1) == -1 && errno == EMSGSIZE && write(ends[0], bytes, most) == most);
}

// A call that has passed the limit goes on to look for its program.
void limit_on_arguments() {
  std::string longest((2 << 20) - sizeof(char*) - 1, 'x');
  CHECK(execle("/missing", longest.c_str(), nullptr, nullptr) == -1 && errno == ENOENT);
  CHECK(execle("/missing", longest.append("x").c_str(), nullptr, nullptr) == -1 && errno == E2BIG);
}

void limit_on_threads() {
  pthread_attr_t small;
  CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 16 * page) == 0);
  const auto wait = [](void* nothing) { return pause() == 0 ? nothing : nullptr; };
  int count = 0;
  for (pthread_t thread{}; (errno = pthread_create(&thread, &small, wait, nullptr)) == 0;) ++count;
  CHECK(errno == EAGAIN && count > 100);
  pthread_t another{};
  CHECK(pthread_create(&another, &small, wait, nullptr) == EAGAIN);
}

int recurse(int depth) {  // NOLINT(misc-no-recursion): that is the point
  std::array<volatile char, page> frame{};
  return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

void residence() {
  char* start = map(large);
  stamp(start, large / 2);
  std::vector<unsigned char> states(large / page);
  CHECK(mincore(start, large, states.data()) == 0 && states.back() == 0);
  CHECK(std::count(states.begin(), states.begin() + large / 2 / page, 1) == large / 2 / page);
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

const std::map<std::string, void (*)()> behaviours{
    {"data_and_stack", data_and_stack},
    {"heap", heap},
    {"discarding", discarding},
    {"shared_memory", shared_memory},
    {"rewritten_code", rewritten_code},
    {"unmap_during_a_fault", unmap_during_a_fault},
    {"blocked_signals", blocked_signals},
    {"faults_beside_a_spinner", faults_beside_a_spinner},
    {"crowd_of_readers", crowd_of_readers},
    {"residence", residence},
    {"remapping", remapping},
    {"protection", protection},
    {"calls_on_absent_pages", calls_on_absent_pages},
    {"threads", threads},
    {"preemption", preemption},
    {"clocks", clocks},
    {"descriptors", descriptors},
    {"entropy", print_entropy},
    {"unknown_calls", unknown_calls},
    {"harmless_probes", harmless_probes},
    {"locked_pages_stay", locked_pages_stay},
    {"locked_copies", locked_copies},
    {"everything_locked", everything_locked},
    {"a_nice_thread_gets_less", a_nice_thread_gets_less},
    {"unfinished_output", [] { CHECK(write(STDOUT_FILENO, "out", 3) == 3); }},
    {"unfinished_error", [] { CHECK(write(STDERR_FILENO, "error", 5) == 5); }},
    {"limit_on_mappings", limit_on_mappings},
    {"limit_on_descriptors", limit_on_descriptors},
    {"limit_on_a_file", limit_on_a_file},
    {"limit_on_queued_signals", limit_on_queued_signals},
    {"limit_on_a_local_datagram", limit_on_a_local_datagram},
    {"limit_on_arguments", limit_on_arguments},
    {"limit_on_threads", limit_on_threads},
    {"exit_from_thread", [] { std::thread([] { std::exit(9); }).join(); }},
    {"abort", [] { std::abort(); }},
    {"write_read_only", [] { stamp(map(page, PROT_READ), page); }},
    {"write_code", [] { stamp(reinterpret_cast<char*>(&heap), page); }},
    {"execute_data", [] { reinterpret_cast<void (*)()>(std::memset(map(page), 0xc3, page))(); }},
    {"use_after_unmap",
     [] {
       char* start = map(page);
       stamp(start, page);
       munmap(start, page);
       stamp(start, page);
     }},
    {"stack_overflow", [] { recurse(0); }},
    {"illegal_instruction", [] { __builtin_trap(); }},
    {"privileged_instruction", [] { asm volatile("hlt"); }},
    {"divide_by_zero", [] { initialised_data = initialised_data / zeroed_data[0]; }},
    {"deadlock", [] { syscall(SYS_futex, &initialised_data, FUTEX_WAIT_PRIVATE, 42, nullptr); }},
};

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc > 1);
  for (int index = 1; index < argc; ++index) {
    CHECK(behaviours.contains(argv[index]));
    behaviours.at(argv[index])();
  }
}
