// io_uring empties memory with no system call for the filter to stop. A space that has a ring therefore gets
// a userfaultfd that reports each removal. Other spaces do not, since the agent's drops are reported too.
//
// The kernel reports a removal before it drops the pages, and does not say whether it is MADV_FREE, after
// which the program may write to them again. So resident pages are left to the kernel, and stay until the
// removal has finished. A page that the pager counts as resident may then turn out to be absent: it is zeros.
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/posix/error.h"
#include "linux/run/filter.h"
#include "linux/run/proc.h"
#include "linux/run/space.h"

namespace farseal::run {
namespace {

// It sleeps uninterruptibly or not at all, between the report's being read and the end of the drop.
bool may_be_removing(pid_t worker) {
  const char state = run_state(worker);
  if (state != 'D') return state == 'R';
  return !proc_text(worker, "wchan").starts_with("userfaultfd_event_wait") && !waits_for_page(worker);
}

}  // namespace

void Space::start_hearing_removals() {
  const i64 created = create_userfaultfd(*agent_);
  if (created < 0) return;
  const posix::Descriptor old = std::move(faults_);
  const u64 agents_old = agents_faults_;
  hears_removals_ = true;
  use_userfaultfd(agent_->take(agents_faults_ = created));
  if (agents_old != no_descriptor) agent_->require("close a userfaultfd", SYS_close, {agents_old});

  const auto take_over = [&](const Range& range) {
    uffdio_range request{range.address(), range.bytes()};
    posix::checked(ioctl(old.get(), UFFDIO_UNREGISTER, &request), "follow io_uring at ",
                   Hex{range.address()});
    register_range(range);
  };
  take_over(range_of(scratch(), 2 * Agent::scratch_bytes));
  for (const Range& range : far.paged_within(whole())) {
    take_over(range);
    protect(range, true);  // the clean pages have lost their protection
  }
}

void Space::note_removal(u64 start, u64 end) {
  if (agents_drops_.erase({start, end}) == 0) removals_.push_back(range_of(start, end - start));
}

void Space::note_emptied(const Range& range) {
  std::erase_if(removals_,
                [&](const Range& each) { return range.first <= each.first && each.end <= range.end; });
}

bool Space::is_reported(dilos::PageNumber page) const {
  return std::ranges::any_of(removals_, [=](const Range& range) { return range.contains(page); });
}

bool Space::is_being_removed(dilos::PageNumber page) const {
  const auto covers = [=](const Unfinished& removal) { return removal.range.contains(page); };
  return hears_removals_ && (is_reported(page) || std::ranges::any_of(unfinished_, covers));
}

// io_uring's threads are those that we do not trace. One that polls for submissions may never sleep, and
// leaves all advice to the workers.
void Space::await_workers(const Range& range) {
  std::set<pid_t> all;
  for (const pid_t thread : threads) {
    if (all.contains(thread)) continue;
    for (const pid_t other : threads_beside(thread)) all.insert(other);
  }
  std::erase_if(all, [this](pid_t thread) {
    return threads.contains(thread) || proc_text(thread, "comm").starts_with("iou-sqp");
  });
  unfinished_.push_back({range, std::move(all)});
}

bool Space::review_removals() {
  for (Unfinished& removal : unfinished_) std::erase_if(removal.workers, std::not_fn(may_be_removing));
  std::erase_if(unfinished_, [](const Unfinished& removal) { return removal.workers.empty(); });
  return !unfinished_.empty() || !removals_.empty();
}

// The agent waits until each of its drops has been read.
void Space::run_agent_and_listen(bool are_drops_known) {
  agent_->run([=, this] {
    pollfd reports{faults(), POLLIN, 0};
    if (poll(&reports, 1, 1) > 0) read_messages();
    return !are_drops_known || !agents_drops_.empty();
  });
  agents_drops_.clear();
}

// One report for each, so that one of the program's is taken for the agent's only if the two are the same.
bool Space::drop_and_listen(const std::vector<Range>& ranges) {
  std::vector<size_t> calls;
  for (const Range& range : ranges) {
    agents_drops_.emplace(range.address(), range.address() + range.bytes());
    calls.push_back(
        agent_->add(SYS_madvise, {range.address(), range.bytes(), MADV_DONTNEED, 0, 0, agents_mark}));
  }
  run_agent_and_listen(true);
  return std::ranges::all_of(calls, [this](size_t call) { return agent_->result(call) == 0; });
}

// The kernel refuses to change pages while a report is unread, so this reads them and does not spin. It may
// do only a first part of the range. With `contents` it is a copy, and otherwise a change of protection.
linux_host::RangeResult Space::request_and_listen(const Range& range, const u8* contents, u64 mode) {
  for (u64 most = range.pages();;) {
    // A page that was fetched before its removal must not appear after it.
    u64 pages = contents == nullptr ? most : 0;
    while (pages < most && !is_reported(range.first + pages)) ++pages;
    if (pages == 0) {
      wake(range.first);
      return {1, 0};
    }
    uffdio_copy copy{range.address(), reinterpret_cast<u64>(contents), pages * page_bytes, mode, 0};
    uffdio_writeprotect protection{{range.address(), pages * page_bytes}, mode};
    if ((contents != nullptr ? ioctl(faults(), UFFDIO_COPY, &copy)
                             : ioctl(faults(), UFFDIO_WRITEPROTECT, &protection)) == 0)
      return {pages, 0};
    if (copy.copy > 0) return {copy.copy / page_bytes, 0};
    if (errno == EAGAIN) {
      read_messages();
      sched_yield();
    } else if (errno == ENOENT && pages > 1) {  // they lie in several mappings
      most = pages / 2;
    } else {
      return {0, -errno};
    }
  }
}

// io_uring can give this advice too, and nothing reports it.
void Space::reread_fork_advice() {
  for (const KernelMapping& mapping : mappings_of(agent_pid())) {
    for (Range part : far.within(range_of(mapping.start, mapping.end - mapping.start))) {
      part.is_inherited = !mapping.has(" dc");
      part.is_wiped_in_child = mapping.has(" wf");
      far.assign(part);
    }
  }
}

}  // namespace farseal::run
