// One pager in a Linux process, with all that it needs. This is what a farseal_pager* points to.
#pragma once

#include <map>
#include <mutex>

#include "dilos/pager.h"
#include "launch/linux_options.h"
#include "linux/attachment.h"
#include "linux/fault_thread.h"
#include "linux/process_platform.h"
#include "linux/region_map.h"
#include "linux/resize_listener.h"
#include "linux/stats_file.h"

namespace farseal::linux_host {

// Every call throws on failure.
class Runtime {
 public:
  // Holds off the program's signal handlers, which might fault, and the fault thread if one is at work.
  // Whoever does more with the pager than read its counters needs one. Where faults are signals, the
  // program's other threads can still fault. Such regions are not inherited, and a hand-off forbids touching
  // its region.
  class [[nodiscard]] Exclusive : public dilos::Exclusive {
   public:
    explicit Exclusive(Runtime& runtime);

   private:
    posix::SignalsBlocked quiet_;
    std::unique_lock<FaultThread> lock_;
  };

  explicit Runtime(const std::optional<launch::Options>& options);
  // For regions that a child of fork() has inherited.
  Runtime(const launch::Options& options, std::shared_ptr<Watcher> watcher, Origin& origin);
  ~Runtime();

  void* map(size_t bytes);
  void unmap(void* region);
  void prefetch(const void* start, size_t bytes);
  void serve(farseal_handler handler, void* context);
  // Returns a refusal, or nothing once the cap has moved.
  Text resize(u64 local_bytes);
  // Stops the program if a page is held for long.
  void evict_all();

  // Waits for every transfer, and follows every madvise() and munmap() so far.
  void settle(const Exclusive& exclusive);
  template <typename Visit>
  void for_each_inherited_range(Visit visit) {
    for_each_far_range(all_pages, [&](const FarRange& far) {
      far.watcher == watcher_.get() && far.is_inherited ? visit(far) : void();
    });
  }
  bool can_be_inherited();

  dilos::Pager& pager() { return pager_; }
  Attachment& attachment() { return attachment_; }
  Platform& platform() { return platform_; }
  ProcessHost& host() { return host_; }
  Watcher& watcher() { return *watcher_; }
  Origin* origin() { return origin_; }
  const launch::Options& options() const { return options_.get(); }
  // A child of fork() has the object, but none of its threads or memory.
  bool belongs_to_this_process() const { return getpid() == owner_; }

 private:
  Runtime(const std::optional<launch::Options>& options, std::shared_ptr<Watcher> watcher, Origin* origin);
  void release(PageRange region);

  pid_t owner_ = getpid();
  launch::KeptOptions options_;
  std::shared_ptr<Watcher> watcher_;
  Origin* origin_;
  Attachment attachment_;
  ProcessPlatform platform_;
  ProcessHost host_;
  dilos::Pager pager_;
  std::optional<WriterThreads> writer_;
  std::optional<FaultThread> fault_thread_;
  std::optional<StatsFile> stats_;
  std::atomic<bool> serving_{false};
  std::mutex resizing_;
  std::optional<ResizeListener> resize_listener_;

  std::mutex regions_mutex_;
  std::map<void*, PageRange> regions_;
};

}  // namespace farseal::linux_host
