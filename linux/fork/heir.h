// The regions of one of the parent's pagers, in a child of fork(). Linux has given the child the pages that
// were resident. A pager of the child's own, with the parent's options, serves the rest from its origin. It
// is opened at the first fault, since most children call exec() or never touch far memory.
#pragma once

#include <atomic>
#include <memory>

#include "dilos/pager.h"
#include "launch/linux_options.h"
#include "linux/fork/origin.h"
#include "linux/region_map.h"

namespace farseal::linux_host {

class Runtime;

// The parent makes it before the fork, and the child keeps it for life.
class Heir {
 public:
  Heir(Runtime& parents, posix::Descriptor socket);

  // In the child. Stops the program if it fails.
  void take_over();
  // Opens the pager now, if no fault has done so. Null if it cannot be opened.
  Runtime* runtime();

  const Origin& origin() const { return origin_; }

 private:
  void require_untouched(PageRange pages) const;
  void wait_for_message() const;
  void open_when_needed();

  dilos::Pager& parents_pager_;
  launch::KeptOptions options_;
  Origin origin_;
  std::vector<FarRange> ranges_;
  std::shared_ptr<Watcher>
      watcher_;  // absent pages would read as zeros if it went with a pager that failed to open
  std::atomic<Runtime*> runtime_{nullptr};
  std::atomic<u32> has_tried_{0};
};

}  // namespace farseal::linux_host
