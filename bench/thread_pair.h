// Runs one job on two threads at once, again and again.
#pragma once

#include <functional>
#include <semaphore>
#include <thread>

namespace farseal::bench {

// It lasts as long as its process.
class ThreadPair {
 public:
  // `job` is given 0 on the caller's thread and 1 on the other.
  void run(const std::function<void(size_t thread)>& job) {
    job_ = &job;
    started_.release();
    job(0);
    finished_.acquire();
  }

  ThreadPair() {
    std::thread([this] {
      for (;; finished_.release()) {
        started_.acquire();
        (*job_)(1);
      }
    }).detach();
  }

 private:
  const std::function<void(size_t)>* job_ = nullptr;
  std::binary_semaphore started_{0};
  std::binary_semaphore finished_{0};
};

}  // namespace farseal::bench
