#include "linux/run/fault_server.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/posix/clock.h"
#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"

namespace farseal::run {
namespace {

using dilos::PageNumber;
using dilos::PageState;

constexpr u64 not_a_space = ~u64{0};
constexpr u64 placements_tick = not_a_space - 1;

// Untouched memory is mapped an aligned block at a time while there is room to spare, and in a window that
// doubles for a thread that goes through it in order.
constexpr u64 block_pages = 64;
constexpr u64 widest_fill = 512;
constexpr u64 spare_share = 8;

constexpr u64 pages_for_newborn = 8;
constexpr u64 guesses_per_look = 8;
constexpr u64 turns_per_yield = 256;

// A silent memory node is the link's to report, so this must take longer.
u64 longest_stall_ns(u64 timeout_ns) { return 3 * std::clamp<u64>(timeout_ns, 1'000'000'000, ~u64{0} / 3); }

dilos::PagerSettings with_one_lane(dilos::PagerSettings settings) {
  settings.lanes = 1;
  return settings;
}

void add_to(int epoll, int descriptor, u64 name) {
  epoll_event event{EPOLLIN, {.u64 = name}};
  posix::checked(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event), "watch a descriptor");
}

}  // namespace

FaultServer::FaultServer(linux_host::Attachment& attachment, const Kernel& kernel)
    : counters_(attachment.block().status.counters),
      platform_(attachment.dma_memory(), counters_),
      settings_(with_one_lane(attachment.pager_settings(platform_))),
      host_(kernel),
      pager_(platform_, host_, attachment.link(), settings_, counters_),
      local_pages_(settings_.local_bytes / page_bytes),
      most_fetches_(attachment.block().options.choice<adios::FetchPolicy>("fetch") == adios::FetchPolicy::busy
                        ? 1
                        : pager_.concurrent_fault_limit(1)),
      epoll_(posix::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll")),
      patience_(platform_, longest_stall_ns(settings_.timeout_ns)) {
  host_.provide_frames(platform_, pager_.frames_in_flight());
  add_to(epoll_.get(), placement_.descriptor(), placements_tick);
}

FaultServer::~FaultServer() { pager_.keys().wipe_all(); }

void FaultServer::also_wait_for(int descriptor) { add_to(epoll_.get(), descriptor, not_a_space); }

void FaultServer::listen_to(Space& space) {
  add_to(epoll_.get(), space.faults(), space.number());
  space.read_messages = [this, &space] { read_faults(space); };
}

bool FaultServer::start_hearing_removals(Space& space) {
  quiesce();
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, space.faults(), nullptr);
  space.start_hearing_removals();
  listen_to(space);
  return space.hears_removals();
}

void FaultServer::close(Space& space) {
  space.note_dying();
  quiesce();
  last_to_fault_ = nullptr;
  with_removals_.erase(&space);
  std::erase_if(waiting_, [&](const Request& request) { return &host_.space_of(request.page) == &space; });
  discard(space.whole());
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, space.faults(), nullptr);
  host_.remove_space(space);
}

bool FaultServer::collect(int most_ms) {
  // A thread on our core has usually faulted again by the time that we run.
  if (Space* likely = std::exchange(last_to_fault_, nullptr);
      likely != nullptr && ++guesses_ % guesses_per_look != 0) {
    read_faults(*likely);
    if (last_to_fault_ != nullptr) return false;
  }
  std::array<epoll_event, 16> ready;  // NOLINT: filled below
  const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), placement_.may_sleep_ms(most_ms));
  bool other_is_ready = false;
  for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
    if (event.data.u64 == not_a_space) {
      other_is_ready = true;
    } else if (event.data.u64 == placements_tick) {
      placement_.review();
    } else {
      read_faults(host_.space(event.data.u64));
    }
  }
  return other_is_ready;
}

void FaultServer::read_faults(Space& space) {
  std::array<uffd_msg, 16> messages;  // NOLINT: filled below
  const ssize_t bytes = posix::raw_syscall(SYS_read, space.faults(), messages.data(), sizeof(messages));
  if (bytes > 0) last_to_fault_ = &space;
  if (bytes < 0 && bytes != -EAGAIN)
    posix::fail("cannot follow a fork: ", std::strerror(static_cast<int>(-bytes)));
  for (const uffd_msg& message : std::span(messages).first(std::max<ssize_t>(bytes, 0) / sizeof(uffd_msg))) {
    if (message.event == UFFD_EVENT_FORK) forked_ = posix::Descriptor(static_cast<int>(message.arg.fork.ufd));
    if (message.event == UFFD_EVENT_REMOVE) {
      space.note_removal(message.arg.remove.start, message.arg.remove.end);
      if (space.has_reported_removals()) with_removals_.insert(&space);
    }
    if (message.event != UFFD_EVENT_PAGEFAULT) continue;  // an mremap is followed by its system call
    const auto& fault = message.arg.pagefault;
    const u64 now_ns = posix::monotonic_ns();
    waiting_.push_back({space.range_of(fault.address, 0).first, fault.flags, fault.feat.ptid, now_ns});
    if ((fault.flags & UFFD_PAGEFAULT_FLAG_WP) == 0)
      starvation_guard_.note(space, fault.feat.ptid, waiting_.back().page);
    const auto thread = static_cast<pid_t>(fault.feat.ptid);  // which means another in a nested pid namespace
    if (space.threads.contains(thread)) placement_.note(thread, now_ns);
  }
}

bool FaultServer::serve(int most_ms) {
  const bool other_is_ready = collect(has_chores_ || !waiting_.empty() || !fetches_.empty() ? 0 : most_ms);
  if (!with_removals_.empty()) follow_removals();
  starvation_guard_.review();
  while (!waiting_.empty() && has_room_for_fetch() && admit(waiting_.front())) waiting_.pop_front();
  if (!fetches_.empty()) advance_fetches();
  if (!fetches_.empty() || !waiting_.empty()) check_progress(++idle_turns_);
  has_chores_ = fetches_.empty() && pager_.tidy();
  return other_is_ready;
}

// Later faults would otherwise take the free pages that an earlier one is waiting for.
bool FaultServer::has_room_for_fetch() const {
  const auto lacks_page = [](const Fetch& fetch) { return fetch.fault.stalled && !fetch.fault.fetched; };
  return fetches_.size() < most_fetches_ && std::ranges::none_of(fetches_, lacks_page);
}

// False if it must wait for room.
bool FaultServer::admit(const Request& request) {
  Space& space = host_.space_of(request.page);
  const std::optional<Range> mapping = space.far.find(request.page);
  if (!mapping || mapping->is_locked) {
    if (space.is_scratch(dilos::address_of(request.page)))
      space.install_zeros({request.page, request.page + 1});
    else if (!space.is_dying() && space.is_watched(request.page))
      posix::fail("the far page at ", Hex{dilos::address_of(request.page)},
                  " was mapped in a way that Farseal cannot follow");
    space.wake(request.page);  // it has been unmapped since
    return true;
  }
  if (pager_.state_of(request.page) == PageState::empty) return fill(space, *mapping, request);

  dilos::Fault fault{.page = request.page,
                     .writing = (request.flags & UFFD_PAGEFAULT_FLAG_WRITE) != 0,
                     .prefetcher = &histories_[request.thread % histories_.size()].prefetcher};
  if (!pager_.begin(fault)) {
    if (!pager_.advance(fault)) fetches_.push_back({request, fault});
  } else if (fault.was_resident) {
    answer_needless(space, request);
  }
  return true;
}

// Usually another thread's fault has brought the page in meanwhile.
void FaultServer::answer_needless(Space& space, const Request& request) {
  const u64 address = dilos::address_of(request.page);
  if (space.hears_removals()) {
    restore_if_removed(space, request.page);
  } else if (u8 byte = 0; !space.read(address, &byte, 1) && !space.is_dying()) {
    space.advise({}, MADV_NORMAL);  // if the whole process has gone, this finds out
    if (!space.is_dying())
      posix::fail("the far page at ", Hex{address}, " was dropped in a way that Farseal cannot follow");
  }
  space.wake(request.page);
}

bool FaultServer::fill(Space& space, const Range& mapping, const Request& request) {
  const PageNumber page = request.page;
  Range& last = histories_[request.thread % histories_.size()].last_filled;
  const u64 window =
      std::min(2 * last.pages(), is_roomy() ? widest_fill : std::min(block_pages, local_pages_ / 16));
  Range wanted{page, page + 1};
  if (page == last.end) {
    wanted.end = page + window;
  } else if (page + 1 == last.first) {
    wanted.first = page + 1 - std::min(window, page);
  }
  if (is_roomy() && wanted.pages() < block_pages)
    wanted = {round_down(page, block_pages), round_down(page, block_pages) + block_pages};
  wanted = wanted.within(mapping);

  if (pager_.free_pages() < wanted.pages()) pager_.make_room(2 * wanted.pages());
  if (pager_.free_pages() == 0 || pager_.state_of(page) != PageState::empty) return false;
  Range run{page, page + 1};
  const auto can_take = [&](PageNumber other) {
    return run.pages() < pager_.free_pages() && pager_.state_of(other) == PageState::empty;
  };
  while (run.end < wanted.end && can_take(run.end)) ++run.end;
  while (run.first > wanted.first && can_take(run.first - 1)) --run.first;

  counters_.faults.add();
  map_zeros(space, last = run);
  return true;
}

void FaultServer::fill_ahead(Space& space, const Range& range) {
  if (range.pages() <= block_pages && is_roomy()) map_zeros(space, range);
}

bool FaultServer::is_roomy() const { return pager_.free_pages() > local_pages_ / spare_share + widest_fill; }

void FaultServer::map_zeros(Space& space, const Range& range) {
  pager_.adopt(only_thread_, range.first, range.pages());
  space.resident_pages += range.pages();
  space.install_zeros(range);
}

void FaultServer::advance_fetches() {
  pager_.poll(0);
  std::erase_if(fetches_, [this](Fetch& fetch) {
    if (!pager_.advance(fetch.fault)) return false;
    fetch_latency_.add(posix::monotonic_ns() - fetch.request.since_ns);
    idle_turns_ = 0;
    return true;
  });
}

void FaultServer::check_progress(u64 turns) {
  if (turns % turns_per_yield == turns_per_yield - 1) sched_yield();
  const u64 progress = counters_.evictions.get() + counters_.fetches.get() + counters_.zero_fills.get();
  if (!with_removals_.empty()) follow_removals();
  if (std::exchange(progress_, progress) != progress) patience_.renew();
  if (patience_.exhausted()) {
    posix::fail(
        "no page can be evicted, since the kernel holds them all (for direct I/O, registered buffers or "
        "priority-inheriting locks); raise --local");
  }
}

void FaultServer::quiesce() {
  pager_.settle();
  for (const Fetch& fetch : std::exchange(fetches_, {})) waiting_.push_front(fetch.request);
  for (Space* space : with_removals_) {
    while (space->has_reported_removals()) {
      for (const Range& range : space->take_removals()) follow_removal(*space, range);
    }
  }
}

void FaultServer::follow_removals() {
  if (std::ranges::any_of(with_removals_, &Space::has_reported_removals)) quiesce();
  std::erase_if(with_removals_, [](Space* space) { return !space->review_removals(); });
}

// See space_removals.cc.
void FaultServer::follow_removal(Space& space, const Range& range) {
  std::vector<PageNumber> sealed;
  pager_.for_each_sealed(only_thread_, range.first, range.pages(),
                         [&](PageNumber page, auto... /*where*/) { sealed.push_back(page); });
  for (const PageNumber page : sealed) {
    if (pager_.state_of(page) == PageState::remote) {
      pager_.discard(page, 1);
    } else {
      make_dirty(page);
    }
  }
  space.await_workers(range);
}

// Leaves a page that the pager counts as resident present and writable, with zeros if the kernel dropped it.
void FaultServer::restore_if_removed(Space& space, PageNumber page) {
  make_dirty(page);
  space.install_zeros({page, page + 1});
  space.protect({page, page + 1}, false);
}

// For a resident page. Its sealed copy will never be used again.
void FaultServer::make_dirty(PageNumber page) {
  dilos::Fault write{.page = page, .writing = true};
  if (pager_.state_of(page) == PageState::clean) pager_.begin(write);
}

void FaultServer::discard(const Range& range) {
  pager_.discard_with_tables(only_thread_, range.first, range.pages());
}

void FaultServer::make_room_to_fork(const Space& parent) {
  quiesce();
  for (u64 turns = 0; pager_.free_pages() < parent.resident_pages + pages_for_newborn; ++turns) {
    pager_.make_room(parent.resident_pages + pages_for_newborn);
    check_progress(turns);
  }
  quiesce();
}

void FaultServer::copy_to_child(const Space& parent, Space& child) {
  for (Range range : parent.far.within(parent.whole())) {
    if (!range.is_inherited) continue;
    const PageNumber from = range.first;
    range.first += child.whole().first - parent.whole().first;
    range.end += child.whole().first - parent.whole().first;
    child.far.assign(range);
    if (!range.is_wiped_in_child)
      child.resident_pages += pager_.duplicate(only_thread_, from, range.first, range.pages());
  }
}

void FaultServer::bring_in(PageNumber page, bool writing) {
  dilos::Fault fault{.page = page, .writing = writing, .prefetcher = writing ? nullptr : &own_prefetcher_};
  if (pager_.begin(fault)) return;
  for (u64 turns = 0; !pager_.advance(fault); ++turns) {
    pager_.poll(0);
    check_progress(turns);
  }
}

void FaultServer::hold(PageNumber page) {
  host_.hold(page);
  Space& space = host_.space_of(page);
  do {
    if (space.has_reported_removals()) quiesce();
    if (pager_.state_of(page) != PageState::dirty) bring_in(page, true);
    if (space.hears_removals()) restore_if_removed(space, page);
  } while (space.has_reported_removals());
}

bool FaultServer::read(Space& space, u64 address, void* into, size_t bytes) {
  for (size_t done = 0, part = 0; done < bytes; done += part) {
    part = std::min(bytes - done, page_bytes - (address + done) % page_bytes);
    const auto attempt = [&] { return space.read(address + done, static_cast<u8*>(into) + done, part); };
    if (attempt()) continue;
    const PageNumber page = space.range_of(address + done, 0).first;
    if (!space.far.is_paged(page)) return false;
    host_.hold(page);
    bring_in(page, false);
    host_.let_go(page);
    if (attempt()) continue;
    if (!space.hears_removals() || space.is_dying()) return false;
    std::memset(static_cast<u8*>(into) + done, 0, part);
  }
  return true;
}

bool FaultServer::write(Space& space, u64 address, const void* from, size_t bytes) {
  for (size_t done = 0, part = 0; done < bytes; done += part) {
    part = std::min(bytes - done, page_bytes - (address + done) % page_bytes);
    const PageNumber page = space.range_of(address + done, 0).first;
    const bool is_paged = space.far.is_paged(page);
    if (is_paged) hold(page);
    const bool is_written = space.write(address + done, static_cast<const u8*>(from) + done, part);
    if (is_paged) host_.let_go(page);
    if (!is_written) return false;
  }
  return true;
}

bool FaultServer::make_local(Space& space, const Range& range) {
  quiesce();
  for (PageNumber page = range.first; page < range.end; ++page) {
    if (is_empty(page)) continue;
    hold(page);
    pager_.discard(page, 1);
    host_.let_go(page);
  }
  return space.unwatch(range);
}

// Once a range is watched, no page appears in it but by us.
void FaultServer::make_far_again(Space& space, const Range& range) {
  for (Range part : space.far.locked_within(range)) {
    part.is_locked = false;
    space.watch(part);
    for (PageNumber page = part.first; page < part.end; ++page) {
      if (u8 byte = 0; !space.read(dilos::address_of(page), &byte, 1)) continue;
      for (u64 turns = 0; pager_.free_pages() == 0; ++turns) {
        pager_.make_room(block_pages / 4);
        check_progress(turns);
      }
      pager_.adopt(only_thread_, page, 1);
      ++space.resident_pages;
    }
  }
}

}  // namespace farseal::run
