// One pager in a Linux process, with all that it needs. This is what a farseal_pager* points to.
#pragma once

#include <map>
#include <mutex>

#include "dilos/pager.h"
#include "linux/attachment.h"
#include "linux/process_host.h"
#include "linux/process_platform.h"
#include "linux/stats_file.h"

namespace farseal::linux_host {

// Every call throws on failure.
class Runtime {
 public:
  explicit Runtime(const farseal_options* options);
  ~Runtime();

  void* map(size_t bytes);
  void unmap(void* region);
  void prefetch(const void* start, size_t bytes);
  void serve(farseal_handler handler, void* context);

  dilos::Pager& pager() { return pager_; }
  Attachment& attachment() { return attachment_; }
  Platform& platform() { return platform_; }
  // A child of fork() has the object, but none of its threads or memory.
  bool belongs_to_this_process() const { return getpid() == owner_; }

 private:
  void release(const posix::Mapping& region);

  pid_t owner_ = getpid();
  Attachment attachment_;
  ProcessPlatform platform_;
  ProcessHost host_;
  dilos::Pager pager_;
  std::optional<StatsFile> stats_;
  std::atomic<bool> serving_{false};

  std::mutex regions_mutex_;
  std::map<void*, posix::Mapping> regions_;
};

}  // namespace farseal::linux_host
