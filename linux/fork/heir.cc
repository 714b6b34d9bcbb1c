#include "linux/fork/heir.h"

#include <poll.h>

#include "linux/runtime.h"

namespace farseal::linux_host {

Heir::Heir(Runtime& parents, posix::Descriptor socket)
    : parents_pager_(parents.pager()),
      options_(parents.options()),
      origin_(std::move(socket), parents.origin()) {
  parents.for_each_inherited_range([this](const FarRange& far) { ranges_.push_back(far); });
}

void Heir::take_over() {
  try {
    watcher_ = std::make_shared<Watcher>(FaultMode::thread);
    for (const FarRange& far : ranges_) {
      const i64 error = watcher_->userfault().watch(far.pages);
      if (error == -EINVAL || error == -ENOMEM) continue;  // another thread unmapped it during the fork
      if (error != 0) stop_program("inherit a far region", error);
      posix::raw_syscall(SYS_madvise, far.pages.start(), far.pages.bytes(), MADV_DONTFORK);
      require_untouched(far.pages);
      add_far_range({far.pages, far.region, watcher_.get()});
    }
    posix::start_quiet_thread("farseal-heir", [this] { open_when_needed(); }).detach();
  } catch (const std::exception& error) {
    stop_program(Text("cannot inherit the parent's far regions: ", error.what()));
  }
}

// Until the pages are watched, Linux fills an absent one with zeros. The child has a copy of the table of its
// parent's pager, as it was at the fork.
void Heir::require_untouched(PageRange pages) const {
  std::array<u8, page_bytes> flags{};
  PageRange known;
  parents_pager_.for_each_used(pages.first, pages.pages(), [&](PageNumber page, dilos::PageState state) {
    if (state != dilos::PageState::remote) return;
    if (!known.contains(page)) {
      known = pages.within({page, page + flags.size()});
      if (mincore(known.start(), known.bytes(), flags.data()) != 0) flags = {};
    }
    if ((flags[page - known.first] & 1) == 0) return;
    stop_program(
        Text("a handler of fork() touched the far page at ", Hex{page * page_bytes},
             " before the child had inherited it; register that handler after libfarseal is loaded"));
  });
}

// For the keeper, since the child may close every descriptor on its way to exec().
void Heir::wait_for_message() const {
  for (pollfd readable{watcher_->userfault().descriptor(), POLLIN, 0}; poll(&readable, 1, -1) <= 0;) continue;
}

void Heir::open_when_needed() {
  auto wait = [this] { wait_for_message(); };
  watcher_->keeper().start(wait);
  watcher_->keeper().wait_until_idle();
  Text failure;
  try {
    if (watcher_->userfault().wake(watcher_->scratch()) != 0)
      posix::fail("the program has closed Farseal's descriptors");
    runtime_ = new Runtime(options_.get(), watcher_, origin_);
  } catch (const std::exception& error) {
    failure = Text("cannot open a pager for the far regions that fork() gave this process: ", error.what());
  }
  has_tried_ = 1;
  posix::futex_wake(has_tried_);
  if (runtime_ != nullptr) return;

  // The message may have been a munmap() or the next fork's, and a process that never faults needs no pager.
  auto stop_at_first_fault = [&] {
    for (FaultMessages& messages = *watcher_->messages(); messages.faults().empty();
         messages.changes().clear()) {
      wait_for_message();
      messages.read();
    }
    stop_program(failure);
  };
  watcher_->keeper().start(stop_at_first_fault);
  watcher_->keeper().wait_until_idle();
}

Runtime* Heir::runtime() {
  if (has_tried_ == 0)
    posix::raw_syscall(SYS_madvise, watcher_->scratch().start(), page_bytes, MADV_DONTNEED);  // a message
  while (has_tried_ == 0) posix::futex_wait(has_tried_, 0);
  return runtime_;
}

}  // namespace farseal::linux_host
