// A pthread that parks and lends its stack and thread-local storage to a unithread. Only the program's own C
// library can build those.
#pragma once

#include <atomic>
#include <thread>

#include "adios/unithread.h"

namespace farseal::linux_host {

class Lender : public adios::Unithread {
 public:
  Lender();
  // The pthread then exits as usual, running the destructors of its thread-local objects.
  ~Lender();

  void* stack_top() const { return stack_top_; }
  void* thread_pointer() const { return thread_pointer_; }

 private:
  enum Stage : u32 { starting, parked, released };

  void park();

  void* stack_top_ = nullptr;
  void* thread_pointer_ = nullptr;
  std::atomic<u32> stage_{starting};
  std::thread thread_;
};

void* current_thread_pointer();
void set_thread_pointer(void* pointer);

}  // namespace farseal::linux_host
