// Says on standard error when a memory node has owed an answer for a second, and when it answers again.
#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "base/posix/flag.h"

namespace farseal::fabric {

// A SilenceLog has its own thread, since the thread that waits for the node is blocked. Only one thread at a
// time may call its methods.
class SilenceLog {
 public:
  // `wait_ns` is how long the caller will wait for the node. It is used only in the message.
  SilenceLog(std::string url, u64 wait_ns);
  ~SilenceLog();

  void expect_answer() { phase_.store(phase() | 1, std::memory_order_relaxed); }
  void note_answer() { phase_.store((phase() | 1) + 1, std::memory_order_relaxed); }
  // Ends the logging. Call this when the node is no longer being waited for.
  void stop() { stopping_.raise(); }

 private:
  u64 phase() const { return phase_.load(std::memory_order_relaxed); }
  void watch() const;

  const std::string url_;
  const u64 wait_ns_;
  std::atomic<u64> phase_{0};  // odd while an answer is owed, and never the same for two answers
  posix::Flag stopping_;
  std::thread thread_;
};

}  // namespace farseal::fabric
