// Threads that finish the evictions that another has begun, and so compare, seal and write back pages, where
// there are cores for that.
#pragma once

#include <thread>
#include <vector>

#include "dilos/pager.h"

namespace farseal::linux_host {

class WriterThreads {
 public:
  // Throws.
  WriterThreads(dilos::Pager& pager, size_t count);
  ~WriterThreads() { stop(); }

  // For dilos::Host::passes_on(). Safe in a signal handler.
  void wake();

 private:
  void run();
  void stop();

  dilos::Pager& pager_;
  std::atomic<u32> batches_{0};
  std::atomic<bool> is_closing_{false};
  std::vector<std::thread> threads_;
};

}  // namespace farseal::linux_host
