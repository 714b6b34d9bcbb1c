// A thread that keeps userfaultfds open in a descriptor table of its own. Were the last reference to one
// closed, say by a program that closes every descriptor, absent pages would read as zeros. The thread also
// does the jobs that wait for the reader of a userfaultfd, which that reader therefore cannot do.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <thread>

#include "base/bytes.h"

namespace farseal::linux_host {

class Keeper {
 public:
  // A negative descriptor stands for none. Throws.
  explicit Keeper(std::array<int, 2> descriptors);
  ~Keeper();

  pid_t thread_id() const { return thread_id_; }

  // One job at a time, which must outlive its run.
  template <typename Job>
  void start(Job& job) {
    job_ = &job;
    run_job_ = [](void* erased) { (*static_cast<Job*>(erased))(); };
    enter(working);
  }
  bool is_working() const { return stage_ == working; }
  void wait_until_idle() const;

 private:
  enum Stage : u32 { working, idle, closing };

  void enter(Stage stage);
  void keep(std::array<int, 2> descriptors);

  std::atomic<u32> stage_{working};
  pid_t thread_id_ = 0;
  void* job_ = nullptr;
  void (*run_job_)(void*) = nullptr;
  std::thread thread_;
};

}  // namespace farseal::linux_host
