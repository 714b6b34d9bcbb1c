// Threads, signal masks and futexes.
#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

#include "base/bytes.h"

namespace farseal::posix {

// Every signal except those that an instruction raises, which kill the process if they are blocked.
sigset_t asynchronous_signals();

// Blocks the asynchronous signals on the calling thread for the lifetime of this object.
class [[nodiscard]] SignalsBlocked {
 public:
  SignalsBlocked();
  ~SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t previous_{};
};

// Starts a thread on which the program's signal handlers never run. `name` is a short literal.
std::thread start_quiet_thread(const char* name, std::function<void()> body);
void pin_thread(pthread_t thread, int cpu);

// The futex calls also work between processes, and leave errno unchanged. futex_wait() may return early.
inline constexpr u64 forever = ~u64{0};
void futex_wait(const std::atomic<u32>& word, u32 expected, u64 timeout_ns = forever);
void futex_wake(const std::atomic<u32>& word);

}  // namespace farseal::posix
