#include "linux/raw_call_detector.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/posix/raw_syscall.h"
#include "linux/stop.h"

namespace farseal::linux_host {
namespace {

[[noreturn]] void report_raw_call() {
  stop_program(Text(
      "far memory was emptied, unmapped or moved behind the pager's back, by a raw system call or io_uring. "
      "Where faults are signals, as in a serving program, use the C library's madvise(), munmap() or "
      "mmap()"));
}

}  // namespace

RawCallDetector::RawCallDetector(const Userfault& userfault)
    : userfault_(userfault),
      wait_(userfault),
      thread_(posix::start_quiet_thread("farseal-calls", [this] { run(); })) {}

RawCallDetector::~RawCallDetector() {
  is_closing_ = true;
  wait_.nudge();
  thread_.join();
}

i64 RawCallDetector::discard(PageRange range) {
  const std::lock_guard held(own_call_lock_);
  // The two threads hand over more quickly on one core. A failure costs only that.
  if (const int core = sched_getcpu(); std::exchange(detectors_core_, core) != core) {
    cpu_set_t only{};
    CPU_SET(core, &only);
    pthread_setaffinity_np(thread_.native_handle(), sizeof(only), &only);
  }
  own_call_first_ = range.first;
  own_call_end_ = range.end;
  ++own_call_number_;
  const i64 result = posix::raw_syscall(SYS_madvise, range.start(), range.bytes(), MADV_DONTNEED);
  ++own_call_number_;
  return result;
}

void RawCallDetector::wait_for_verdict() const {
  while (is_reading_) posix::raw_syscall(SYS_sched_yield);
}

// A report does not say whose it is. Our own call makes one for each mapping, in rising order, so a call of
// the program's on the very same pages shows as one report too many.
void RawCallDetector::run() {
  u64 last_number = 0;
  PageRange unreported;
  while (!is_closing_) {
    if (!wait_.sleep()) continue;
    const u64 number = own_call_number_;
    if (number % 2 == 0) report_raw_call();  // unread, so that the caller never runs again
    if (std::exchange(last_number, number) != number) unreported = {own_call_first_, own_call_end_};

    is_reading_ = true;
    std::array<uffd_msg, 1> room{};
    for (const uffd_msg& report : userfault_.read(room)) {
      const auto& [start, end] = report.arg.remove;
      const PageRange range = PageRange::of(start, end - start);
      if (report.event != UFFD_EVENT_REMOVE || range.first < unreported.first || range.end > unreported.end)
        report_raw_call();
      unreported.first = range.end;
    }
    is_reading_ = false;
  }
}

}  // namespace farseal::linux_host
