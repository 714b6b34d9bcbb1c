// The pager's host for a whole job. One pager serves all its address spaces, so they share one cap, one
// eviction policy and one counter of versions, and a fork copies no remote page.
#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "linux/frame_pool.h"
#include "linux/run/doorbell.h"
#include "linux/run/space.h"
#include "linux/writer_threads.h"

namespace farseal::run {

// Only the supervisor's thread can drive the agents, so only it evicts. It changes the spaces, their far
// ranges and `changing` only while the fault workers are paused.
class JobHost final : public dilos::Host {
 public:
  JobHost(const Kernel& kernel, Doorbell& supervisors_bell)
      : kernel_(kernel), supervisors_bell_(supervisors_bell) {}

  void provide_frames(Platform& platform, size_t count) { frames_.provide(platform, count); }

  Space& add_space();
  void remove_space(Space& space);
  // Null if it has ended.
  Space* find_space(u64 number) { return spaces_[number].get(); }
  Space& space_of(dilos::PageNumber page) { return *spaces_[page / Space::most_pages]; }
  Space* find_by_agent(pid_t pid);
  template <typename Visit>
  void for_each_space(Visit visit) const {
    for (const auto& space : spaces_) {
      if (space) visit(*space);
    }
  }
  size_t space_count() const { return spaces_.size() - free_numbers_.size(); }

  // A held page is not evicted. Any thread may call.
  void hold(dilos::PageNumber page);
  void let_go(dilos::PageNumber page);

  dilos::Frame take_frame(size_t share) override { return frames_.take(share); }
  void release_frame(dilos::Frame frame) override { frames_.release(frame); }
  void install(dilos::PageNumber page, dilos::Frame frame, bool writable) override;
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  void install_zeros(dilos::PageNumber first, u64 count, bool /*writable*/) override {
    space_of(first).install_zeros({first, first + count});
  }
  void allow_writes(dilos::PageNumber first, u64 count) override {
    space_of(first).protect({first, first + count}, false);
  }
  bool tag_pages(dilos::PageNumber first, const secure::PageMac& mac, std::span<secure::Block> tags) override;
  bool must_stay(dilos::PageNumber page) override;
  bool is_off_limits(dilos::PageNumber page) override { return changing.contains(page); }
  bool reclaims_here() override;
  bool passes_on(std::span<const dilos::Victim> victims) override;
  bool waits_for_reclaim(u64 turns) override;
  void detach(std::span<dilos::Victim> victims, size_t share) override;
  bool flushed() override { return true; }
  // The program's own system call has unmapped them.
  void drop(std::span<const dilos::PageNumber> /*pages*/) override {}

  std::atomic<bool> is_reclaiming{false};  // whether the supervisor will answer a call for free pages soon
  linux_host::WriterThreads* writers = nullptr;
  Range changing;  // by a system call that is running, so no page there may move

 private:
  bool is_supervisor() const { return std::this_thread::get_id() == supervisor_; }

  const Kernel& kernel_;
  Doorbell& supervisors_bell_;
  std::thread::id supervisor_ = std::this_thread::get_id();
  linux_host::FramePool frames_;
  std::vector<std::unique_ptr<Space>> spaces_;
  std::vector<u64> free_numbers_;
  std::mutex held_mutex_;
  std::unordered_map<dilos::PageNumber, u32> held_;
  std::atomic<bool> holds_any_{false};
};

}  // namespace farseal::run
