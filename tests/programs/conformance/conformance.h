// What the groups of the conformance program share. Linux itself is the reference for every check.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <initializer_list>

#define CHECK(condition) ((condition) ? void() : conformance::fail(__FILE__, __LINE__, #condition))
#define CHECK_FAILS(call, error) CHECK((call) == -1 && errno == (error))

// A behaviour starts in an empty folder of its own, with default dispositions and no signal blocked.
// The runner restores all that afterwards, and closes the descriptors that the behaviour left open.
#define BEHAVIOUR(group, name)                                          \
  void group##_##name();                                                \
  Behaviour group##_##name##_entry(#group "." #name, (group##_##name)); \
  void group##_##name()

namespace conformance {

constexpr size_t page = 4096;
constexpr size_t mebibyte = 1 << 20;
constexpr int64_t millisecond = 1'000'000;  // all times are in nanoseconds
constexpr int64_t hour = 3'600'000 * millisecond;
constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int descriptor_limit = 256;  // behaviours stay below it
constexpr int unused_id = 1 << 22;     // of no process or thread

struct Behaviour {
  Behaviour(const char* full_name, void (*body)());
  const char* name;
  void (*run)();
};

[[noreturn]] void fail(const char* file, int line, const char* condition);
void skip(const char* why);

// For the functions that need shared libraries, and that a static link would warn of.
inline bool is_static() { return getauxval(AT_BASE) == 0; }
#define DYNAMIC_ONLY(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_DEFAULT, #function))

// Replaces the program with itself, which calls check_after_execve and then goes on with the run.
[[noreturn]] void continue_after_execve(char* const* environment);
void check_after_execve();

// Memory. The pattern depends on the position, so that a misplaced page or byte shows.
char* map(size_t bytes, int protection = read_write, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1,
          off_t offset = 0, void* where = nullptr);
void unmap(void* start, size_t bytes);
void fill_pattern(char* start, size_t bytes, size_t position = 0);
bool has_pattern(const char* start, size_t bytes, size_t position = 0);
bool is_zero(const char* start, size_t bytes);
void push_everything_out();  // touches several times a small guest's local memory
inline char load(const volatile char* address) { return *address; }
inline void store(volatile char* address, char value) { *address = value; }

// Descriptors.
struct Pipe {
  explicit Pipe(int flags = 0);
  int reader;
  int writer;
};
int create_file(const char* path, const char* text = "");
int create_patterned_file(const char* path, size_t bytes);
void put(int descriptor, const char* text);
bool reads(int descriptor, const char* text);  // in one call
bool file_holds(const char* path, const char* text);
off_t size_of(int file);
void write_pattern(int descriptor, size_t bytes);
bool reads_pattern_to_end(int descriptor, size_t bytes);
int events_now(int descriptor, int wanted);
int await_events(int descriptor, int wanted);

// Time.
int64_t now(clockid_t clock = CLOCK_MONOTONIC);
timespec as_timespec(int64_t time);
int64_t nanoseconds(const timespec& time);
void sleep_for(int64_t time);

// Signals.
using Handler = void (*)(int, siginfo_t*, void*);
void handle(int number, Handler handler, int flags = 0);
void count_deliveries(int number, int flags = 0);
int deliveries(int number);
sigset_t set_of(std::initializer_list<int> numbers);
sigset_t block(std::initializer_list<int> numbers);
void unblock(std::initializer_list<int> numbers);
bool is_blocked(int number);
bool is_pending(int number);

struct Fault {
  int number;  // zero if there was none
  int code;
  void* address;
  bool operator==(const Fault&) const = default;
};
Fault fault_of(void (*action)(char*), char* address);  // for one thread at a time
Fault fault_of_load(char* address);
Fault fault_of_store(char* address);

// Joins at the end of its scope. <thread> would double the time to compile.
template <typename Body>
class Thread {
 public:
  explicit Thread(Body body) : body_(body) { CHECK(pthread_create(&handle_, nullptr, start, this) == 0); }
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() { CHECK(pthread_join(handle_, nullptr) == 0); }
  pthread_t handle() const { return handle_; }

 private:
  static void* start(void* self) {
    static_cast<Thread*>(self)->body_();
    return nullptr;
  }

  Body body_;
  pthread_t handle_{};
};

// Runs body(0) to body(count - 1), each in a new thread.
template <typename Body>
void in_parallel(int count, const Body& body) {  // NOLINT(misc-no-recursion)
  if (count == 0) return;
  Thread thread([&] { body(count - 1); });
  in_parallel(count - 1, body);
}

// Holds while it lives.
class SoftLimit {
 public:
  SoftLimit(int resource, rlim_t value);
  SoftLimit(const SoftLimit&) = delete;
  SoftLimit& operator=(const SoftLimit&) = delete;
  ~SoftLimit();

 private:
  int resource_;
  rlimit original_{};
};

// Runs the action in a thread of its own, which becomes nobody if it is root.
void without_privilege(void (*action)());

// Sleeps between looks, so that a single CPU goes to whoever makes the condition true.
template <typename Condition>
void wait_until(const Condition& condition) {
  while (!condition()) sleep_for(millisecond / 5);
}

// Runs the action in a thread, most likely after the caller has blocked. Checks must hold either way.
template <typename Action>
auto soon(Action action) {
  return Thread([action] {
    sleep_for(5 * millisecond);
    action();
  });
}

}  // namespace conformance
