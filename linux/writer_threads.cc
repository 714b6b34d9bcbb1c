#include "linux/writer_threads.h"

#include <sched.h>

#include "base/posix/threads.h"
#include "linux/transfer_wait.h"

namespace farseal::linux_host {

WriterThreads::WriterThreads(dilos::Pager& pager, size_t count) : pager_(pager) {
  try {
    while (threads_.size() < count)
      threads_.push_back(posix::start_quiet_thread("farseal-writer", [this] { run(); }));
  } catch (...) {
    stop();
    throw;
  }
}

void WriterThreads::wake() {
  ++batches_;
  posix::futex_wake(batches_);
}

void WriterThreads::stop() {
  is_closing_ = true;
  wake();
  for (std::thread& thread : threads_) thread.join();
}

void WriterThreads::run() {
  TransferWait wait;
  for (u32 seen = batches_; !is_closing_; seen = batches_) {
    for (u64 turns = 0; pager_.finish_evictions(); ++turns) {
      if (turns != 0 && !wait.wait(pager_, {.lane = std::nullopt, .with_writebacks = true}, turns - 1))
        sched_yield();
    }
    posix::futex_wait(batches_, seen);
  }
}

}  // namespace farseal::linux_host
