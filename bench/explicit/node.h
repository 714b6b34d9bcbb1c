// A compute node with no trap in the way. Its code asks for each page that it wants, and the real pager,
// scheduler and secure path fetch it into a frame that is then used where it lies. A Linux fault costs about
// 9 µs, which would bury the microsecond that separates the CPU's cryptography from the RNIC's.
#pragma once

#include "base/posix/mapping.h"
#include "bench/explicit/environment.h"
#include "bench/explicit/frame_table.h"

namespace farseal::bench {

class ExplicitNode {
 public:
  // Throws on failure.
  ExplicitNode(std::unique_ptr<Environment> environment, size_t pages, secure::Techniques techniques = {});

  // Runs `body` on that many unithreads of one worker, until they have all returned.
  void run(adios::FetchPolicy policy, size_t unithreads, const std::function<void()>& body);
  // The same for the launcher's requests, on each of its workers. `answer` returns the size of the reply that
  // it has written.
  void serve(const std::function<size_t(const adios::Packet& request, u8* reply)>& answer);

  // For a unithread: calls `use` with the page's words. It must neither yield nor keep the pointer.
  template <typename Use>
  void use_page(dilos::PageNumber page, bool writing, Use use) {
    adios::Scheduler& scheduler = *own_scheduler;
    u8* bytes = nullptr;
    while ((bytes = frames_.pin(scheduler.lane(), page, writing)) == nullptr) {
      dilos::Fault fault{.page = page, .writing = writing};
      scheduler.handle_fault(fault, true);
    }
    use(reinterpret_cast<u64*>(bytes));
    frames_.unpin(scheduler.lane());
  }

  Environment& environment() const { return *environment_; }
  const dilos::Counters& counters() const { return environment_->block().status.counters; }

 private:
  class Worker;

  static inline thread_local adios::Scheduler* own_scheduler = nullptr;  // a unithread never changes worker

  std::unique_ptr<Environment> environment_;
  size_t workers_;
  FrameTable frames_;
  dilos::Pager pager_;
  posix::Mapping stacks_;
};

}  // namespace farseal::bench
