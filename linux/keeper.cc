#include "linux/keeper.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/posix/raw_syscall.h"
#include "base/posix/threads.h"

namespace farseal::linux_host {

Keeper::Keeper(std::array<int, 2> descriptors)
    : thread_(posix::start_quiet_thread("farseal-keeper", [this, descriptors] { keep(descriptors); })) {
  wait_until_idle();
}

Keeper::~Keeper() {
  enter(closing);
  thread_.join();
}

void Keeper::enter(Stage stage) {
  stage_ = stage;
  posix::futex_wake(stage_);
}

void Keeper::wait_until_idle() const {
  while (is_working()) posix::futex_wait(stage_, working);
}

void Keeper::keep(std::array<int, 2> descriptors) {
  thread_id_ = gettid();
  std::ranges::sort(descriptors);
  if (posix::raw_syscall(SYS_close_range, descriptors[1] + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0) {
    int first = 0;
    for (const int kept : descriptors) {
      if (kept > first) posix::raw_syscall(SYS_close_range, first, kept - 1, 0);
      first = std::max(first, kept + 1);
    }
  }
  while (true) {
    enter(idle);
    while (stage_ == idle) posix::futex_wait(stage_, idle);
    if (stage_ == closing) return;
    run_job_(job_);
  }
}

}  // namespace farseal::linux_host
