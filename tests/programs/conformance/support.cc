#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <csetjmp>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

constexpr size_t odd_chunk = 50'001;  // so that transfers straddle pages and buffers

std::atomic<int> delivery_counts[NSIG];
sigjmp_buf before_fault;
Fault last_fault;

char pattern_at(size_t position) { return static_cast<char>((position + position / page * 7) % 251 + 1); }

}  // namespace

char* map(size_t bytes, int protection, int flags, int file, off_t offset, void* where) {
  void* start = mmap(where, bytes, protection, flags, file, offset);
  CHECK(start != MAP_FAILED);
  return static_cast<char*>(start);
}

void unmap(void* start, size_t bytes) { CHECK(munmap(start, bytes) == 0); }

void fill_pattern(char* start, size_t bytes, size_t position) {
  for (size_t index = 0; index < bytes; ++index) start[index] = pattern_at(position + index);
}

bool has_pattern(const char* start, size_t bytes, size_t position) {
  for (size_t index = 0; index < bytes; ++index) {
    if (start[index] != pattern_at(position + index)) return false;
  }
  return true;
}

bool is_zero(const char* start, size_t bytes) {
  for (size_t index = 0; index < bytes; ++index) {
    if (start[index] != 0) return false;
  }
  return true;
}

void push_everything_out() {
  constexpr size_t bytes = 8 * mebibyte;
  char* other = map(bytes);
  for (size_t offset = 0; offset < bytes; offset += page) store(other + offset, 1);
  unmap(other, bytes);
}

Pipe::Pipe(int flags) {
  int ends[2];
  CHECK(pipe2(ends, flags) == 0);
  reader = ends[0];
  writer = ends[1];
}

int create_file(const char* path, const char* text) {
  const int file = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  CHECK(file >= 0);
  put(file, text);
  CHECK(lseek(file, 0, SEEK_SET) == 0);
  return file;
}

int create_patterned_file(const char* path, size_t bytes) {
  const int file = create_file(path);
  write_pattern(file, bytes);
  CHECK(lseek(file, 0, SEEK_SET) == 0);
  return file;
}

void put(int descriptor, const char* text) {
  CHECK(write(descriptor, text, strlen(text)) == static_cast<ssize_t>(strlen(text)));
}

bool reads(int descriptor, const char* text) {
  char buffer[256];
  const ssize_t count = read(descriptor, buffer, sizeof(buffer));
  return count == static_cast<ssize_t>(strlen(text)) && memcmp(buffer, text, count) == 0;
}

bool file_holds(const char* path, const char* text) {
  const int file = open(path, O_RDONLY);
  return file >= 0 && reads(file, text) && close(file) == 0;
}

off_t size_of(int file) {
  struct stat status {};
  CHECK(fstat(file, &status) == 0);
  return status.st_size;
}

void write_pattern(int descriptor, size_t bytes) {
  char buffer[odd_chunk];
  for (size_t done = 0; done < bytes; done += odd_chunk) {
    const size_t count = bytes - done < odd_chunk ? bytes - done : odd_chunk;
    fill_pattern(buffer, count, done);
    CHECK(write(descriptor, buffer, count) == static_cast<ssize_t>(count));
  }
}

bool reads_pattern_to_end(int descriptor, size_t bytes) {
  char buffer[odd_chunk / 2];
  for (size_t done = 0;;) {
    const ssize_t count = read(descriptor, buffer, sizeof(buffer));
    if (count <= 0) return count == 0 && done == bytes;
    if (!has_pattern(buffer, count, done)) return false;
    done += count;
  }
}

int events_now(int descriptor, int wanted) {
  pollfd entry{descriptor, static_cast<short>(wanted), 0};
  const int ready = poll(&entry, 1, 0);
  CHECK(ready == (entry.revents != 0 ? 1 : 0));
  return entry.revents;
}

int await_events(int descriptor, int wanted) {
  pollfd entry{descriptor, static_cast<short>(wanted), 0};
  CHECK(poll(&entry, 1, -1) == 1);
  return entry.revents;
}

int64_t now(clockid_t clock) {
  timespec time{};
  CHECK(clock_gettime(clock, &time) == 0);
  return nanoseconds(time);
}

timespec as_timespec(int64_t time) { return {time / 1'000'000'000, time % 1'000'000'000}; }

int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

void sleep_for(int64_t time) {
  timespec left = as_timespec(time);
  while (nanosleep(&left, &left) != 0) CHECK(errno == EINTR);
}

void handle(int number, Handler handler, int flags) {
  struct sigaction action {};
  action.sa_sigaction = handler;
  action.sa_flags = flags | SA_SIGINFO;
  CHECK(sigaction(number, &action, nullptr) == 0);
}

void count_deliveries(int number, int flags) {
  delivery_counts[number] = 0;
  const Handler count = [](int delivered, siginfo_t*, void*) { ++delivery_counts[delivered]; };
  handle(number, count, flags);
}

int deliveries(int number) { return delivery_counts[number]; }

sigset_t set_of(std::initializer_list<int> numbers) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : numbers) sigaddset(&set, number);
  return set;
}

sigset_t block(std::initializer_list<int> numbers) {
  const sigset_t set = set_of(numbers);
  CHECK(pthread_sigmask(SIG_BLOCK, &set, nullptr) == 0);
  return set;
}

void unblock(std::initializer_list<int> numbers) {
  const sigset_t set = set_of(numbers);
  CHECK(pthread_sigmask(SIG_UNBLOCK, &set, nullptr) == 0);
}

bool is_blocked(int number) {
  sigset_t set;
  CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &set) == 0);
  return sigismember(&set, number) == 1;
}

bool is_pending(int number) {
  sigset_t set;
  CHECK(sigpending(&set) == 0);
  return sigismember(&set, number) == 1;
}

SoftLimit::SoftLimit(int resource, rlim_t value) : resource_(resource) {
  CHECK(syscall(SYS_getrlimit, resource, &original_) == 0);
  const rlimit changed{value, original_.rlim_max};
  CHECK(syscall(SYS_setrlimit, resource, &changed) == 0);
}

SoftLimit::~SoftLimit() { CHECK(syscall(SYS_setrlimit, resource_, &original_) == 0); }

void without_privilege(void (*action)()) {
  constexpr int nobody = 65534;
  in_parallel(1, [=](int) {
    // The C library's own calls would change every thread.
    if (geteuid() == 0) CHECK(syscall(SYS_setgid, nobody) == 0 && syscall(SYS_setuid, nobody) == 0);
    CHECK(prctl(PR_SET_DUMPABLE, 1) == 0);  // or /proc/self would be closed to it
    action();
  });
}

Fault fault_of(void (*action)(char*), char* address) {
  const Handler escape = [](int number, siginfo_t* info, void*) {
    last_fault = {number, info->si_code, info->si_addr};
    siglongjmp(before_fault, 1);
  };
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP}) handle(number, escape, SA_ONSTACK);
  last_fault = {};
  if (sigsetjmp(before_fault, 1) == 0) action(address);
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP}) signal(number, SIG_DFL);
  return last_fault;
}

Fault fault_of_load(char* address) {
  return fault_of([](char* target) { load(target); }, address);
}

Fault fault_of_store(char* address) {
  return fault_of([](char* target) { store(target, 1); }, address);
}

}  // namespace conformance
