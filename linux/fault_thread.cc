#include "linux/fault_thread.h"

#include <mutex>

#include "base/posix/clock.h"
#include "linux/region_map.h"

namespace farseal::linux_host {
namespace {

using dilos::PageState;
using posix::raw_syscall;
using Change = FaultMessages::Change;

constexpr u64 spin_ns = 100'000;  // staying awake saves one of a fault's two wake-ups
constexpr u64 turns_per_yield = 64;
constexpr u64 longest_hold_ns = 1'000'000'000;
constexpr u64 holds_per_fetch = 4;  // which keeps them to a quarter of local memory

}  // namespace

FaultThread::FaultThread(dilos::Pager& pager, ProcessHost& host, Watcher& watcher, Origin* origin)
    : pager_(pager), host_(host), watcher_(watcher), origin_(origin), wait_(*watcher.messaging()) {
  thread_ = posix::start_quiet_thread("farseal-faults", [this] { run(); });
}

FaultThread::~FaultThread() {
  is_closing_ = true;
  wait_.nudge();
  thread_.join();
}

void FaultThread::lock() {
  lock_.lock();
  if (watcher_.messages() != nullptr) follow_changes();
}

void FaultThread::unlock() {
  const bool has_read =
      watcher_.messages() != nullptr && !(messages().faults().empty() && messages().changes().empty());
  lock_.unlock();
  if (has_read) wait_.nudge();
}

void FaultThread::run() {
  cpu_set_t cores;
  const bool may_spin = sched_getaffinity(0, sizeof(cores), &cores) != 0 || CPU_COUNT(&cores) > 1;
  u64 worked_ns = 0;
  for (u64 turns = 0, waits = 0; !is_closing_; ++turns) {
    const Turn turn = take_turn();
    if (turn != Turn::waited) waits = 0;
    if (turn != Turn::idle) {
      const bool has_waited =
          turn == Turn::waited &&
          transfer_wait_.wait(pager_, {0, true, watcher_.messaging()->descriptor()}, waits++);
      worked_ns = posix::monotonic_ns();
      if (!has_waited && turns % turns_per_yield == 0) raw_syscall(SYS_sched_yield);
    } else if (may_spin && posix::monotonic_ns() - worked_ns < spin_ns) {
      raw_syscall(SYS_sched_yield);
    } else {
      wait_.sleep();
    }
  }
}

FaultThread::Turn FaultThread::take_turn() {
  const std::lock_guard held(lock_);
  if (watcher_.messages() == nullptr) return Turn::idle;
  const bool has_read = messages().read();
  if (!holds_.empty())
    release_holds([now = posix::monotonic_ns()](const Hold& hold) { return now > hold.until_ns; });
  while (follow_changes(), fetches_.size() < std::min(most_fetches(), messages().faults().size()))
    admit_next();

  if (fetches_.empty()) {
    // Pinned pages can keep the pager from ever being tidy.
    const u64 batches = pager_.counters().reclaim_batches.get();
    const bool is_untidy = pager_.tidy();
    const bool is_stuck = host_.is_stuck() && pager_.counters().reclaim_batches.get() != batches;
    if (is_stuck) pager_.settle();
    if (has_read || !messages().faults().empty() || !messages().changes().empty()) return Turn::worked;
    return is_untidy && !is_stuck ? Turn::waited : Turn::idle;
  }
  pager_.poll(0);
  const size_t unfinished = fetches_.size();
  for (size_t index = 0; follow_changes(), index < fetches_.size();) {
    if (pager_.advance(fetches_[index])) {
      finish(index);
    } else {
      ++index;
    }
  }
  const bool can_admit = fetches_.size() < std::min(most_fetches(), messages().faults().size());
  return fetches_.size() < unfinished || can_admit ? Turn::worked : Turn::waited;
}

void FaultThread::settle() {
  // Linux refuses this call for as long as a change waits to be read.
  while (watcher_.userfault().set_writable(watcher_.scratch(), true).error == -EAGAIN) {
    watcher_.let_change_finish();
  }
  pager_.settle();
  follow_changes();
  restart_fetches();  // a signal may have ended a thread's wait, and that thread may be unmapping the page
}

// Their requests stay, and are admitted anew.
void FaultThread::restart_fetches() {
  for (dilos::Fault& fault : fetches_) pager_.end(fault);
  fetches_.clear();
}

void FaultThread::follow_changes() {
  while (!messages().changes().empty()) {
    // While a change is listed, the host installs nothing there.
    pager_.settle();
    const Change change = messages().changes().front();
    const PageRange range = change.range;
    if (change.kind == Change::Kind::unmapped) {
      pager_.discard(range.first, range.pages());
      remove_far_pages(range, &watcher_);
    } else {
      if (origin_ != nullptr) origin_->note_emptied(range);
      pager_.for_each_used(range.first, range.pages(), [this](PageNumber page, PageState state) {
        is_resident(state) ? host_.doubt(page) : pager_.discard(page, 1);
      });
    }
    messages().changes().pop_front();
    restart_fetches();
  }
}

void FaultThread::admit_next() {
  const Request request = messages().faults()[fetches_.size()];
  const std::optional<FarRange> far = find_far_range(PageRange::one(request.page));
  if (!far || far->watcher != &watcher_) {
    messages().faults().erase(messages().faults().begin() + std::ssize(fetches_));
    return answer_stranger(request);
  }
  if (request.is_missing && !is_resident(pager_.state_of(request.page))) protect_if_lost(request);
  dilos::Fault& fault = fetches_.emplace_back(dilos::Fault{.page = request.page,
                                                           .writing = request.writing,
                                                           .thread = static_cast<u32>(request.thread),
                                                           .may_prefetch = true,
                                                           .zeros = host_.zeros_in(far->pages)});
  if (pager_.begin(fault) || pager_.advance(fault)) finish(fetches_.size() - 1);
}

// The page has been unmapped since, or mlockall() is filling the scratch pages, or mremap() has grown a
// region.
void FaultThread::answer_stranger(const Request& request) {
  const PageRange page = PageRange::one(request.page);
  if (!find_far_range(page)) watcher_.userfault().install(page, zero_pages.data(), true);
  watcher_.userfault().wake(page);
}

void FaultThread::finish(size_t index) {
  const auto offset = static_cast<ptrdiff_t>(index);
  const Request request = messages().faults()[index];
  const dilos::Fault fault = fetches_[index];
  messages().faults().erase(messages().faults().begin() + offset);
  fetches_.erase(fetches_.begin() + offset);

  if (fault.was_resident)
    request.is_missing ? host_.replace_if_missing(request.page) : host_.allow_writes(request.page, 1);
  if (const i64 error = watcher_.userfault().wake(PageRange::one(request.page)))
    stop_program("wake a faulting thread", error);
}

// A woken thread may wait so long for a core that others' faults evict its page first. The second time, the
// page stays until the thread has moved on.
void FaultThread::protect_if_lost(const Request& request) {
  if (!history_of(request.thread).misses.is_repeat(request.page))
    return release_holds([&](const Hold& hold) { return hold.thread == request.thread; });
  if (holds_.size() >= holds_per_fetch * most_fetches()) return;
  watcher_.held_pages().hold(request.page);
  holds_.push_back({request.page, request.thread, posix::monotonic_ns() + longest_hold_ns});
}

template <typename Test>
void FaultThread::release_holds(Test is_over) {
  std::erase_if(holds_, [&](const Hold& hold) {
    if (!is_over(hold)) return false;
    watcher_.held_pages().release(hold.page);
    return true;
  });
}

void FaultThread::evict_all() {
  release_holds([](const Hold& /*hold*/) { return true; });
  pager_.evict_all();
}

FaultThread::History& FaultThread::history_of(pid_t thread) {
  History& history = histories_[thread % histories_.size()];
  if (history.thread != thread) (history = {}).thread = thread;
  return history;
}

}  // namespace farseal::linux_host
