// The fault path.
#include "dilos/pager.h"

namespace farseal::dilos {
namespace {

// A fetch's cookie is its page, and this bit if the fault was a write.
constexpr u64 for_writing = u64{1} << 63;

// A lane's own threads poll it. Others look in now and then, in case they wait for a page that it is
// fetching.
constexpr u32 polls_per_visit_to_other_lanes = 256;

// Few, so that a worker posts new reads between them and the RNIC never runs dry.
constexpr int fetches_per_poll = 2;

Event kind_of_fault(PageState state, bool writing) {
  switch (state) {
    case PageState::empty:
      return Event::fill;
    case PageState::remote:
      return Event::miss;
    case PageState::locked:
      return Event::wait;
    case PageState::clean:
      return writing ? Event::write : Event::needless;
    case PageState::dirty:
      break;
  }
  return Event::needless;
}

}  // namespace

bool Pager::begin(Fault& fault) {
  fault.lane %= lane_count_;
  counters_.faults.on(fault.lane).add();
  if (const char* why = forbidden_[fault.writing ? 1 : 0].load(std::memory_order_relaxed)) {
    platform_.stop(Text("the program may not ", fault.writing ? "write" : "read", " the page at ",
                        Hex{address_of(fault.page)}, ": its region ", why));
  }
  PageEntry& place = table_.place_of(fault.page);
  __builtin_prefetch(&place, 1);  // its cache miss overlaps the reading of the clock
  if (fault.since_ns == 0) fault.since_ns = platform_.now_ns();
  fault.entry = &SideTable::follow(place);
  fault.era = era_;
  fault.kind = kind_of_fault(fault.entry->glance(), fault.writing);
  fault.was_resident = fault.kind == Event::needless;
  fault.prefetch_due = fault.may_prefetch && lanes_[fault.lane].prefetcher != nullptr &&
                       (fault.kind == Event::miss || fault.kind == Event::wait);
  if (!step(fault, false)) return false;
  if (fault.kind == Event::fill)
    keep_ahead(fault.lane);  // a run of zero fills never waits, so it never polls
  end(fault);
  return true;
}

bool Pager::advance(Fault& fault) {
  if (fault.era == era_) {
    const bool resolved = step(fault, true);
    // After the demand read is posted, so that this work hides inside its wait and takes no cell from it.
    if (fault.prefetch_due && (fault.fetched || fault.kind == Event::wait)) {
      fault.prefetch_due = false;
      prefetch_for(fault);
    }
    if (!resolved) return false;
  }
  end(fault);
  return true;
}

void Pager::busy_wait(Fault& fault) {
  for (u64 turns = 0; !advance(fault); ++turns) {
    poll(fault.lane);
    platform_.relax(turns);
  }
}

void Pager::end(Fault& fault) {
  const Event kind = std::exchange(fault.kind, Event::start);
  if (kind == Event::start) return;
  const u64 now_ns = platform_.now_ns();
  fault.wait_ns = now_ns - std::min(now_ns, fault.since_ns);
  counters_.stalled_ns.on(fault.lane).add(fault.wait_ns);
  if (fault.fetched) counters_.fetch_latency.add(fault.lane, fault.wait_ns);
  if (trace_ == nullptr) return;
  TraceRecord record = TraceRecord::of(kind, fault.page, fault.since_ns);
  record.wait_ns = fault.wait_ns;
  record.thread = fault.thread;
  record.writing = fault.writing;
  trace_->add(platform_, record);
}

void Pager::add_to_trace(Event kind, PageNumber page, bool writing) {
  TraceRecord record = TraceRecord::of(kind, page, platform_.now_ns());
  record.writing = writing;
  trace_->add(platform_, record);
}

bool Pager::step(Fault& fault, bool may_fetch) {
  PageEntry& entry = *fault.entry;
  const PageState state = entry.state.load(std::memory_order_acquire);
  switch (state) {
    case PageState::empty:
      return bring_in(fault, state);
    case PageState::remote:
      return may_fetch && bring_in(fault, state);
    case PageState::clean:
      if (!fault.writing) return true;
      if (!entry.try_lock(state)) return false;
      if (fault.kind == Event::write) counters_.write_faults.on(fault.lane).add();
      if (entry.take(prefetched)) counters_.prefetches_used.on(fault.lane).add();
      allow_writes(fault.page, entry);
      return true;
    case PageState::dirty:
      return true;
    case PageState::locked:
      break;
  }
  return false;
}

// Fills an empty page, or posts the read of a remote one. Changes nothing if something it needs is taken.
bool Pager::bring_in(Fault& fault, PageState state) {
  PageEntry& entry = *fault.entry;
  Lane& lane = lanes_[fault.lane];
  const TryLocked lane_held(lane.lock);
  if (!lane_held || lane.transfers->in_flight() >= lane_depth()) return false;
  fault.absence = {resident_.clock().age_of(entry), entry.trail()};
  const bool is_empty = state == PageState::empty;
  if (!claim(fault.lane, fault.page, entry, state,
             is_empty ? Admission::Cause::fill : Admission::Cause::miss)) {
    if (resident_.free_cells() == 0 && !std::exchange(fault.stalled, true)) {
      counters_.reclaim_stalls.add();
      raise_reserve();
    }
    return false;
  }
  if (is_empty) {
    fill(fault);
    return true;
  }
  start_fetch(lane, fault.page, entry, fault.writing);
  counters_.fetches.on(fault.lane).add();
  fault.fetched = true;
  return false;
}

// Locks the page and gives it a cell, or does neither.
bool Pager::claim(size_t lane, PageNumber page, PageEntry& entry, PageState state, Admission::Cause cause) {
  if (!entry.try_lock(state)) return false;
  const PageClock& clock = resident_.clock();
  const std::optional<CellNumber> cell =
      resident_.take(lane, page, {cause, PageClock::note_of(entry), clock.age_of(entry)});
  if (!cell) {
    entry.unlock(state);
    return false;
  }
  entry.set_link(*cell);
  clock.stamp(entry);
  return true;
}

void Pager::start_fetch(Queue& queue, PageNumber page, const PageEntry& entry, bool writing) {
  link_.expect_read(SlotTable::remote_address(entry.slot));  // so that its cache miss overlaps the version's
  queue.transfers->read({.frame = host_.take_frame(queue.share),
                         .remote = SlotTable::remote_address(entry.slot),
                         .tweak = versions_.expected(entry.slot),
                         .epoch = entry.epoch,
                         .cookie = page | (writing ? for_writing : 0)});
  queue.is_busy.store(true, std::memory_order_relaxed);
}

// The one way from a fetched frame to the host, so nothing unverified gets there.
std::optional<Arrival> Pager::finish_fetch(Queue& queue, size_t lane) {
  const auto finished = queue.transfers->finish_one();
  if (!finished) return std::nullopt;
  const secure::PageTransfer& transfer = finished->transfer;
  if (finished->bad_copies != 0 || !finished->intact) {
    u64 failures = 1;
    for (unsigned rest = finished->bad_copies; (rest &= rest - 1) != 0;) ++failures;
    counters_.integrity_failures.add(failures);
  }
  if (!finished->intact) report_bad_page(transfer, queue.transfers->failure());
  if (finished->offloaded) counters_.offloaded_pages.on(lane).add();
  const PageNumber page = transfer.cookie & ~for_writing;
  return Arrival{
      page, transfer.frame,
      (transfer.cookie & for_writing) != 0 || decide_writable(page, table_[page], transfer.frame.data)};
}

void Pager::poll(size_t lane) {
  lane %= lane_count_;
  finish_fetches(lane);
  finish_prefetches(lane);
  std::atomic<u32>& polls = lanes_[lane].polls;
  const u32 count = polls.load(std::memory_order_relaxed) + 1;
  polls.store(count, std::memory_order_relaxed);
  if (count % polls_per_visit_to_other_lanes == 0) finish_all_fetches();
  keep_ahead(lane);
}

std::span<const int> Pager::awaited(std::optional<size_t> lane, bool with_writebacks,
                                    std::span<int, most_awaited> room) {
  size_t count = 0;
  const auto add = [&](Queue& queue) {
    if (!queue.is_busy.load(std::memory_order_relaxed)) return;
    const TryLocked held(queue.lock);
    room[count++] = held ? queue.transfers->descriptor() : -1;
  };
  if (lane) add(lanes_[*lane % lane_count_]);
  if (lane) add(prefetch_queues_[*lane % lane_count_ % background_count_]);
  for (Reclaimer& reclaimer : std::span(reclaimers_).first(with_writebacks ? background_count_ : 0))
    add(reclaimer);
  return room.first(std::ranges::count(room.first(count), -1) == 0 ? count : 0);
}

void Pager::finish_fetches(size_t number) {
  Lane& lane = lanes_[number];
  if (!lane.is_busy.load(std::memory_order_relaxed)) return;
  const TryLocked held(lane.lock);
  if (!held) return;
  for (int count = 0; count < fetches_per_poll; ++count) {
    const std::optional<Arrival> arrival = finish_fetch(lane, number);
    if (!arrival) break;
    make_resident(*arrival, table_[arrival->page]);
  }
  if (lane.transfers->idle()) lane.is_busy.store(false, std::memory_order_release);
}

void Pager::make_resident(const Arrival& arrival, PageEntry& entry) {
  host_.install(arrival.page, arrival.frame, arrival.writable);
  entry.unlock(arrival.writable ? PageState::dirty : PageState::clean);
}

void Pager::report_bad_page(const secure::PageTransfer& transfer, const char* blame) {
  const Text page("integrity check failed for the page at ", Hex{address_of(transfer.cookie)}, " (id ",
                  transfer.tweak.page_id, ", version ", transfer.tweak.version, "): ");
  if (blame != nullptr) platform_.stop(Text(page, blame));
  platform_.stop(Text(page, "memory node ", link_.node_name(),
                      " returned altered, misplaced or stale bytes from offset ", transfer.remote));
}

}  // namespace farseal::dilos
