// The pager's host for a whole job. One pager serves all its address spaces, so they share one cap, one clock
// and one counter of versions, and a fork copies no remote page.
#pragma once

#include <memory>
#include <unordered_map>

#include "linux/frame_pool.h"
#include "linux/run/space.h"

namespace farseal::run {

class JobHost final : public dilos::Host {
 public:
  explicit JobHost(const Kernel& kernel) : kernel_(kernel) {}

  void provide_frames(Platform& platform, size_t count) { frames_.provide(platform, count); }

  Space& add_space();
  void remove_space(Space& space);
  Space& space(u64 number) { return *spaces_[number]; }
  Space& space_of(dilos::PageNumber page) { return space(page / Space::most_pages); }
  Space* find_by_agent(pid_t pid);
  size_t space_count() const { return spaces_.size() - free_numbers_.size(); }

  // A held page is not evicted.
  void hold(dilos::PageNumber page) { ++held_[page]; }
  void let_go(dilos::PageNumber page);

  dilos::Frame take_frame() override { return frames_.take(); }
  void release_frame(dilos::Frame frame) override { frames_.release(frame); }
  void install(dilos::PageNumber page, dilos::Frame frame, bool writing) override;
  void install_prefetched(std::span<const dilos::Arrival> arrivals) override;
  void allow_writes(dilos::PageNumber page) override { space_of(page).protect({page, page + 1}, false); }
  bool take_accessed(dilos::PageNumber page) override;
  void detach(std::span<dilos::Victim> victims) override;
  bool flushed() override { return true; }
  // The program's own system call has unmapped them.
  void drop(std::span<const dilos::PageNumber> pages) override {
    space_of(pages[0]).resident_pages -= pages.size();
  }

 private:
  const Kernel& kernel_;
  linux_host::FramePool frames_;
  std::vector<std::unique_ptr<Space>> spaces_;
  std::vector<u64> free_numbers_;
  std::unordered_map<dilos::PageNumber, u32> held_;
};

}  // namespace farseal::run
