// The supervisor's loop: reading faults, and choosing who serves them.
#include "linux/run/fault_server.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/log.h"

namespace farseal::run {
namespace {

using dilos::PageNumber;

enum Source : u64 { other, placements_tick, bell, faults };

constexpr u64 turns_per_yield = 256;
constexpr u64 turns_per_look = 8;  // at anything but faults
constexpr u64 calls_only_after_ns = 1'000'000;
constexpr u64 spin_ns = 100'000;

// Below this, batches are so small that handing them between threads costs more than it hides.
constexpr u64 least_pages_for_workers = 1024;
constexpr size_t cores_per_writer = 4;
constexpr u64 workers_outlast_eviction_ns = 100'000'000;

// A silent memory node is the link's to report, so this must take longer.
u64 longest_stall_ns(u64 timeout_ns) { return 3 * std::clamp<u64>(timeout_ns, 1'000'000'000, ~u64{0} / 3); }

// The supervisor's thread has the first lane, and each worker one of the others.
dilos::PagerSettings with_lanes(dilos::PagerSettings settings, size_t cores) {
  settings.lanes = cores > 1 ? 1 + cores : 1;
  return settings;
}

posix::Descriptor create_epoll() {
  return posix::Descriptor(posix::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll"));
}

void add_to(const posix::Descriptor& epoll, int descriptor, u64 name, u32 events = EPOLLIN) {
  epoll_event event{events, {.u64 = name}};
  posix::checked(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor, &event), "watch a descriptor");
}

}  // namespace

FaultServer::FaultServer(linux_host::Attachment& attachment, const Kernel& kernel)
    : counters_(attachment.block().status.counters),
      platform_(attachment.dma_memory(), counters_),
      settings_(with_lanes(attachment.pager_settings(platform_), placement_.core_count())),
      host_(kernel, bell_),
      pager_(platform_, host_, attachment.link(), settings_, counters_),
      fetches_one_at_a_time_(attachment.block().options.choice<adios::FetchPolicy>("fetch") ==
                             adios::FetchPolicy::busy),
      must_say_no_ram_is_saved_(attachment.keeps_far_pages_in_ram()),
      spaces_epoll_(create_epoll()),
      epoll_(create_epoll()),
      context_{host_, pager_, placement_, starvation_guard_, spaces_epoll_.get(), 1},
      patience_(platform_, longest_stall_ns(settings_.timeout_ns)) {
  fit_to(pager_.cap_pages());
  host_.provide_frames(platform_, pager_.frames_in_flight());
  add_to(epoll_, placement_.descriptor(), placements_tick);
  add_to(epoll_, bell_.descriptor(), bell, EPOLLIN | EPOLLET);
}

FaultServer::~FaultServer() {
  pause();
  placement_.use_workers({}, {});
  workers_.reset();
  writers_.reset();
  say_if_no_ram_is_saved();
  pager_.keys().wipe_all();
}

void FaultServer::fit_to(u64 local_pages) {
  pause();
  local_pages_ = local_pages;
  starvation_guard_.fit_to(local_pages);
  const size_t lanes = local_pages >= least_pages_for_workers ? pager_.lane_count() : 1;
  context_.most_fetches = fetches_one_at_a_time_ ? 1 : pager_.concurrent_fault_limit(lanes);
}

void FaultServer::begin_resize(std::optional<dilos::Resize>& resize, u64 local_bytes) {
  if (resize.emplace(pager_, local_bytes).refusal().empty())
    fit_to(std::min<u64>(local_bytes / page_bytes, pager_.cap_pages()));
}

bool FaultServer::advance_resize(dilos::Resize& resize) {
  if (!resize.advance()) return false;
  fit_to(pager_.cap_pages());
  return true;
}

// Not before a page has left, since a program that fits has lost nothing.
void FaultServer::say_if_no_ram_is_saved() {
  if (!must_say_no_ram_is_saved_ || counters_.writebacks.get() == 0) return;
  must_say_no_ram_is_saved_ = false;
  posix::log("no RAM is being saved: without --memnode or --pool, far pages stay in this machine's memory");
}

void FaultServer::also_wait_for(int descriptor) { add_to(epoll_, descriptor, other); }

void FaultServer::note_call(pid_t tid) { placement_.note_call(tid, last_call_ns_ = posix::monotonic_ns()); }

void FaultServer::listen_to(Space& space) {
  add_to(spaces_epoll_, space.faults(), space.number());
  space.read_messages = [this, &space] { queue_.read(space); };
  if (space.hears_removals()) hearing_removals_.insert(&space);
}

bool FaultServer::start_hearing_removals(Space& space) {
  quiesce();
  epoll_ctl(spaces_epoll_.get(), EPOLL_CTL_DEL, space.faults(), nullptr);
  space.start_hearing_removals();
  listen_to(space);
  return space.hears_removals();
}

void FaultServer::close(Space& space) {
  space.note_dying();
  quiesce();
  hearing_removals_.erase(&space);
  with_removals_.erase(&space);
  queue_.forget(space);
  std::erase_if(unusual_, [&](const FaultRequest& request) { return space.whole().contains(request.page); });
  discard(space.whole());
  epoll_ctl(spaces_epoll_.get(), EPOLL_CTL_DEL, space.faults(), nullptr);
  host_.remove_space(space);
}

bool FaultServer::collect(int most_ms) {
  pause();
  return wait(most_ms, true);
}

// Watching the faults makes each dearer, so this thread does so only while it reads them.
bool FaultServer::wait(int most_ms, bool reads_faults) {
  if (std::exchange(is_reading_faults_, reads_faults) != reads_faults) {
    reads_faults ? add_to(epoll_, spaces_epoll_.get(), faults)
                 : void(epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, spaces_epoll_.get(), nullptr));
  }
  std::array<epoll_event, 8> ready;  // NOLINT: filled below
  const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), may_sleep_ms(most_ms));
  bool other_is_ready = false;
  for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
    other_is_ready |= event.data.u64 == other;
    if (event.data.u64 == placements_tick) placement_.review();
    if (event.data.u64 == faults) queue_.read_ready();
  }
  return other_is_ready;
}

// Polling spares the next stop from having to wake this thread.
int FaultServer::may_sleep_ms(int most_ms) {
  if (most_ms == 0 || placement_.pinned_threads() != 0 || placement_.core_count() < 2 ||
      posix::monotonic_ns() - std::max(last_call_ns_, queue_.last_fault_ns()) > spin_ns)
    return most_ms;
  sched_yield();
  return 0;
}

void FaultServer::on_event(Space& space, const uffd_msg& message) {
  if (message.event == UFFD_EVENT_FORK) forked_ = posix::Descriptor(static_cast<int>(message.arg.fork.ufd));
  if (message.event != UFFD_EVENT_REMOVE) return;
  space.note_removal(message.arg.remove.start, message.arg.remove.end);
  if (space.has_reported_removals()) with_removals_.insert(&space);
}

// A report of a removal must be known before any page is installed, which takes one reader.
bool FaultServer::choose_workers() {
  if (pager_.lane_count() == 1 || counters_.reclaim_batches.get() == 0) return false;
  const u64 now_ns = posix::monotonic_ns();
  if (const u64 batches = counters_.reclaim_batches.get(); std::exchange(batches_seen_, batches) != batches)
    spare_cores_.review(host_, evicted_ns_ = now_ns);
  const bool is_wanted = hearing_removals_.empty() && now_ns - evicted_ns_ < workers_outlast_eviction_ns &&
                         local_pages_ >= least_pages_for_workers && spare_cores_.has_second();
  if (std::exchange(uses_workers_, is_wanted) == is_wanted) return is_wanted;
  host_.writers = nullptr;
  if (is_wanted) {
    placement_.release_all();  // or new threads would inherit this one's core
    const size_t writer_count =
        std::min(placement_.core_count() / cores_per_writer, dilos::most_backgrounds - 1);
    if (!writers_ && writer_count != 0) writers_.emplace(pager_, writer_count);
    if (writers_) host_.writers = &*writers_;
    if (!workers_) workers_.emplace(context_, pager_.lane_count() - 1, bell_);
    workers_->take_seats();
  } else {
    quiesce();
    placement_.use_workers({}, {});
  }
  return is_wanted;
}

bool FaultServer::serve(int most_ms) {
  const bool has_workers = choose_workers();
  const bool is_busy = has_chores_ || !queue_.is_idle();
  bool other_is_ready = false;
  if (has_workers) {
    // Stops can come so fast that the workers are paused again before they have woken.
    if (workers_->resume() && ++turns_ % turns_per_look == 0) queue_.read_ready();
    other_is_ready =
        wait(is_busy || !queue_.is_idle() || !unusual_.empty() || bell_.answer() ? 0 : most_ms, false);
    take_workers_unusual();
  } else if (++turns_ % turns_per_look == 0 || !needs_no_look(most_ms)) {
    other_is_ready = wait(is_busy || !unusual_.empty() ? 0 : most_ms, true);
  }
  if (!with_removals_.empty()) follow_removals();
  starvation_guard_.review();
  is_prefetching_ |= !queue_.is_idle();
  if (queue_.serve()) idle_turns_ = waits_ = 0;
  for (const FaultRequest& request : std::exchange(unusual_, {})) answer_unusual(request);
  if (!queue_.is_idle() || (has_workers && workers_->is_any_waiting())) check_progress(++idle_turns_);
  do_chores();
  say_if_no_ram_is_saved();
  if (!has_chores_ && queue_.is_idle()) {
    waits_ = 0;
  } else if (most_ms != 0 && !other_is_ready) {
    transfer_wait_.wait(pager_, {0, true, epoll_.get()}, waits_++);
  }
  return other_is_ready;
}

// A thread on our core has usually stopped again by the time that we run, and in the same way as before.
bool FaultServer::needs_no_look(int most_ms) {
  if (placement_.pinned_threads() == 0) return false;
  if (last_call_ns_ > queue_.last_fault_ns() + calls_only_after_ns) return most_ms == 0;
  return queue_.read_likely() != 0;
}

void FaultServer::do_chores() {
  // The pages that are changing may be most of those that the policy would try.
  const bool may_evict = host_.changing.pages() == 0 || pager_.free_pages() == 0;
  if (uses_workers_) {
    is_prefetching_ = is_prefetching_ && pager_.finish_prefetches(0);
    has_chores_ = (may_evict && pager_.reclaim_ahead()) || is_prefetching_;
  } else {
    has_chores_ = queue_.is_idle() && may_evict && pager_.tidy();
  }
}

void FaultServer::take_workers_unusual() {
  if (!workers_) return;
  for (const FaultRequest& request : workers_->take_unusual()) on_unusual(request);
}

void FaultServer::on_unusual(const FaultRequest& request) {
  (host_.changing.pages() != 0 ? deferred_ : unusual_).push_back(request);
}

void FaultServer::answer_unusual(const FaultRequest& request) {
  const PageNumber page = request.page;
  Space& space = host_.space_of(page);
  if (space.far.is_paged(page)) {
    if (is_resident(pager_.state_of(page))) answer_needless(space, page);
  } else if (space.is_scratch(dilos::address_of(page))) {
    space.install_zeros({page, page + 1});
  } else if (!space.is_dying() && space.is_watched(page)) {
    posix::fail("the far page at ", Hex{dilos::address_of(page)},
                " was mapped in a way that Farseal cannot follow");
  }
  space.wake(page);  // if the thread still lacks a page, it faults again
}

void FaultServer::answer_needless(Space& space, PageNumber page) {
  const u64 address = dilos::address_of(page);
  if (space.hears_removals()) {
    restore_if_removed(space, page);
  } else if (u8 byte = 0; !space.read(address, &byte, 1) && !space.is_dying()) {
    space.advise({}, MADV_NORMAL);  // if the whole process has gone, this finds out
    if (!space.is_dying())
      posix::fail("the far page at ", Hex{address}, " was dropped in a way that Farseal cannot follow");
  }
}

void FaultServer::check_progress(u64 turns) {
  if (turns % turns_per_yield == turns_per_yield - 1) sched_yield();
  const u64 progress = counters_.evictions.get() + counters_.fetches.get() + counters_.zero_fills.get();
  if (!with_removals_.empty()) follow_removals();
  if (std::exchange(progress_, progress) != progress) patience_.renew();
  if (patience_.exhausted()) {
    posix::fail(
        "no page can be evicted, since the kernel holds them all (for direct I/O, registered buffers or "
        "priority-inheriting locks)",
        linux_host::PinTest::other_reason_for_staying(), "; raise --local");
  }
}

}  // namespace farseal::run
