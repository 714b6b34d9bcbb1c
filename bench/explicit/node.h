// A compute node with no trap in the way. Its code asks for each page that it wants, and the real pager,
// scheduler and secure path fetch it into a frame that is then used where it lies. A Linux fault costs about
// 9 µs, which would bury the microsecond that separates the CPU's cryptography from the RNIC's.
#pragma once

#include <functional>
#include <vector>

#include "adios/dispatcher.h"
#include "launch/linux_options.h"
#include "linux/attachment.h"
#include "linux/idle_wait.h"
#include "linux/process_platform.h"

namespace farseal::bench {

class ExplicitNode final : dilos::Host, adios::Processor {
 public:
  // Null `options` takes the launcher's. Throws on failure.
  ExplicitNode(const farseal_options* options, size_t pages, secure::Techniques techniques = {});

  // Runs `body` on that many unithreads of one worker, until they have all returned.
  void run(adios::FetchPolicy policy, size_t unithreads, const std::function<void()>& body);
  // The same for the launcher's requests. `answer` returns the size of the reply that it has written.
  void serve(const std::function<size_t(const adios::Packet& request, u8* reply)>& answer);

  // For a unithread. The pointer is good until its next call.
  u8* page(dilos::PageNumber number, bool writing);

  const dilos::Counters& counters() const { return attachment_.block().status.counters; }

 private:
  struct Mapped {
    u32 frame : 31;  // counts from 1
    u32 writable : 1;
  };
  struct Thread : adios::Unithread {
    const std::function<void()>* body = nullptr;
  };

  void run(adios::Scheduler& scheduler, adios::Mailbox* mailbox, size_t unithreads,
           const std::function<void()>& body);
  dilos::Frame frame(u32 number) const { return frames_.at((number - 1) * page_bytes); }
  u32 number_of(dilos::Frame frame) const { return (frame.data - frames_.data) / page_bytes + 1; }

  dilos::Frame take_frame(size_t share) override;
  void release_frame(dilos::Frame frame) override { free_frames_.push_back(number_of(frame)); }
  void install(dilos::PageNumber page, dilos::Frame frame, bool writing) override {
    table_[page] = {number_of(frame), writing};
  }
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  void allow_writes(dilos::PageNumber first, u64 count) override {
    for (Mapped& mapped : std::span(table_).subspan(first, count)) mapped.writable = true;
  }
  void detach(std::span<dilos::Victim> victims, size_t share) override;
  bool flushed() override { return true; }
  void drop(std::span<const dilos::PageNumber> pages) override;

  void enter(adios::Unithread& /*thread*/) override {}
  void leave(adios::Unithread& /*thread*/) override {}
  void poll() override {}
  void idle(u64 turns, bool may_sleep) override;

  linux_host::Attachment attachment_;
  linux_host::ProcessPlatform platform_;
  dilos::Pager pager_;
  DmaBuffer frames_;
  std::vector<u32> free_frames_;
  std::vector<Mapped> table_;
  posix::Mapping stacks_;
  adios::Scheduler* scheduler_ = nullptr;
  std::optional<linux_host::IdleWait> idle_wait_;
};

}  // namespace farseal::bench
