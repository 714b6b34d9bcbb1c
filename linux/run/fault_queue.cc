#include "linux/run/fault_queue.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"

namespace farseal::run {
namespace {

constexpr u64 smallest_sparse_mapping = 64 * mib / page_bytes;
constexpr u64 guesses_per_look = 16;
constexpr size_t most_histories = 1 << 16;  // they outlive their threads
// Placement has a lock that all threads share, so it is told in batches.
constexpr u64 faults_per_report = 16;
constexpr u64 longest_unreported_ns = 500'000;

}  // namespace

size_t FaultQueue::read(Space& space) {
  std::array<uffd_msg, 16> room;  // NOLINT: filled below
  const ssize_t bytes = posix::raw_syscall(SYS_read, space.faults(), room.data(), sizeof(room));
  if (bytes == -EAGAIN) return 0;
  if (bytes < 0) posix::fail("cannot follow a fork: ", std::strerror(static_cast<int>(-bytes)));
  last_to_fault_ = space.number();
  last_fault_ns_ = posix::monotonic_ns();
  const auto messages = std::span(room).first(bytes / sizeof(uffd_msg));
  for (const uffd_msg& message : messages) {
    if (message.event == UFFD_EVENT_PAGEFAULT) {
      const auto& fault = message.arg.pagefault;
      const FaultRequest request{space.range_of(fault.address, 0).first, fault.flags, fault.feat.ptid,
                                 last_fault_ns_};
      ThreadHistory& history = history_of(request);
      note(space, request, history);
      if (!history.worker || !owner_.pass_on(request, *history.worker)) add(request);
    } else if (message.event != UFFD_EVENT_REMAP) {  // an mremap is followed by its system call
      owner_.on_event(space, message);
    }
  }
  return messages.size();
}

size_t FaultQueue::read_ready() {
  std::array<epoll_event, 16> ready;  // NOLINT: filled below
  const int count = epoll_wait(context_.spaces, ready.data(), ready.size(), 0);
  size_t messages = 0;
  for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
    if (Space* space = context_.host.find_space(event.data.u64)) messages += read(*space);
  }
  return messages;
}

size_t FaultQueue::read_likely() {
  Space* space = last_to_fault_ ? context_.host.find_space(*last_to_fault_) : nullptr;
  if (space == nullptr || space->faults() < 0) return 0;  // its number may be a new space's
  return ++guesses_ % guesses_per_look == 0 ? read_ready() : read(*space);
}

void FaultQueue::note(const Space& space, const FaultRequest& request, ThreadHistory& history) {
  if ((request.flags & UFFD_PAGEFAULT_FLAG_WP) == 0 &&
      (history.misses.is_repeat(request.page) || context_.starvation_guard.is_active()))
    context_.starvation_guard.note(space, request.thread, request.page);
  if (++history.unreported_faults < faults_per_report &&
      request.since_ns - history.reported_ns < longest_unreported_ns)
    return;
  history.reported_ns = request.since_ns;
  const u64 faults = std::exchange(history.unreported_faults, 0);
  const auto thread = static_cast<pid_t>(request.thread);  // which means another in a nested pid namespace
  if (space.threads.contains(thread))
    history.worker = context_.placement.note_faults(thread, faults, request.since_ns);
}

FaultQueue::ThreadHistory& FaultQueue::history_of(const FaultRequest& request) {
  if (histories_.size() > most_histories) histories_.clear();
  return histories_[request.page / Space::most_pages << 32 | request.thread];
}

bool FaultQueue::serve() {
  const size_t before = waiting_.size() + fetches_.size();
  while (!waiting_.empty() && has_room_for_fetch()) {
    const FaultRequest request = waiting_.front();
    waiting_.pop_front();
    admit(request);
  }
  if (!fetches_.empty()) context_.pager.poll(lane_);
  std::erase_if(fetches_, [this](Fetch& fetch) { return context_.pager.advance(fetch.fault); });
  return waiting_.size() + fetches_.size() < before;
}

// Later faults would otherwise take the free pages that an earlier one is waiting for.
bool FaultQueue::has_room_for_fetch() const {
  const auto lacks_page = [](const Fetch& fetch) { return fetch.fault.stalled && !fetch.fault.fetched; };
  return fetches_.size() < context_.most_fetches && std::ranges::none_of(fetches_, lacks_page);
}

// Only while memory is plentiful does the pager fill pages on the mere chance of their use.
dilos::PageSpan FaultQueue::fillable_for(const FaultRequest& request, const Range& mapping) {
  const dilos::PageNumber page = request.page;
  if (context_.host.space_of(page).program_has_userfaultfd) return {page, page + 1};
  const auto is_used = [&](dilos::PageNumber other) {
    return context_.pager.state_of(other) != dilos::PageState::empty;
  };
  if (mapping.pages() >= smallest_sparse_mapping && context_.pager.is_roomy() && !is_used(page) &&
      history_of(request).first_touches.fills_alone(page, is_used(page - 1) || is_used(page + 1)))
    return {page, page + 1};
  return {mapping.first, mapping.end};
}

void FaultQueue::admit(const FaultRequest& request) {
  Space& space = context_.host.space_of(request.page);
  const std::optional<Range> mapping = space.far.find(request.page);
  if (!mapping || mapping->is_locked || context_.host.changing.contains(request.page))
    return owner_.on_unusual(request);
  dilos::Fault fault{.page = request.page,
                     .writing = (request.flags & UFFD_PAGEFAULT_FLAG_WRITE) != 0,
                     .lane = lane_,
                     .thread = request.thread,
                     .may_prefetch = true,
                     .zeros = fillable_for(request, *mapping),
                     .fills_blocks = true,
                     .since_ns = request.since_ns};
  if (!context_.pager.begin(fault)) {
    if (!context_.pager.advance(fault)) fetches_.push_back({request, fault});
  } else if (fault.was_resident) {
    // Usually another thread's fault has brought the page in meanwhile, which cannot happen twice in a row.
    const bool is_repeat = std::exchange(history_of(request).last_needless, request.page) == request.page;
    is_repeat || space.hears_removals() ? owner_.on_unusual(request) : space.wake(request.page);
  }
}

void FaultQueue::hand_over(FaultQueue& heir) {
  std::vector<FaultRequest> unserved;
  for (Fetch& fetch : std::exchange(fetches_, {})) {
    context_.pager.end(fetch.fault);
    // A page that was fetched for this fault has woken its thread.
    if (!fetch.fault.fetched) unserved.push_back(fetch.request);
  }
  unserved.insert(unserved.end(), waiting_.begin(), waiting_.end());
  waiting_.clear();
  heir.waiting_.insert(heir.waiting_.end(), unserved.begin(), unserved.end());
}

void FaultQueue::forget(const Space& space) {
  std::erase_if(waiting_, [&](const FaultRequest& request) { return space.whole().contains(request.page); });
}

}  // namespace farseal::run
