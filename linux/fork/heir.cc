#include "linux/fork/heir.h"

#include <poll.h>

#include "linux/runtime.h"

namespace farseal::linux_host {

Heir::Heir(Runtime& parents, posix::Descriptor socket)
    : options_(parents.options()), origin_(std::move(socket), parents.origin()) {
  parents.for_each_range([this](const FarRange& far) { ranges_.push_back(far); });
}

void Heir::take_over() {
  try {
    watcher_ = new Watcher(FaultMode::thread);
    for (const FarRange& far : ranges_) {
      const i64 error = watcher_->userfault().watch(far.pages);
      if (error == -EINVAL || error == -ENOMEM) continue;  // another thread unmapped it during the fork
      if (error != 0) stop_program("inherit a far region", error);
      posix::raw_syscall(SYS_madvise, far.pages.start(), far.pages.bytes(), MADV_DONTFORK);
      add_far_range({far.pages, far.region, watcher_});
    }
    posix::start_quiet_thread("farseal-heir", [this] { open_when_needed(); }).detach();
  } catch (const std::exception& error) {
    stop_program(Text("cannot inherit the parent's far regions: ", error.what()));
  }
}

void Heir::open_when_needed() {
  // The keeper waits, since the child may close every descriptor on its way to exec().
  auto wait = [descriptor = watcher_->userfault().descriptor()] {
    for (pollfd readable{descriptor, POLLIN, 0}; poll(&readable, 1, -1) <= 0;) continue;
  };
  watcher_->keeper().start(wait);
  watcher_->keeper().wait_until_idle();
  if (const i64 error = watcher_->userfault().wake(watcher_->scratch()))
    stop_program("serve an inherited far region (did the program close Farseal's descriptors?)", error);
  try {
    runtime_ = new Runtime(options_.get(), std::unique_ptr<Watcher>(watcher_), origin_);
  } catch (const std::exception& error) {
    stop_program(
        Text("cannot open a pager for the far regions that fork() gave this process: ", error.what()));
  }
  is_open_ = 1;
  posix::futex_wake(is_open_);
}

Runtime& Heir::runtime() {
  if (is_open_ == 0)
    posix::raw_syscall(SYS_madvise, watcher_->scratch().start(), page_bytes, MADV_DONTNEED);  // a message
  while (is_open_ == 0) posix::futex_wait(is_open_, 0);
  return *runtime_;
}

}  // namespace farseal::linux_host
