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

}  // namespace

bool Pager::begin(Fault& fault) {
  counters_.faults.add();
  if (const char* why = forbidden_[fault.writing ? 1 : 0].load(std::memory_order_relaxed)) {
    platform_.stop(Text("the program may not ", fault.writing ? "write" : "read", " the page at ",
                        Hex{address_of(fault.page)}, ": its region ", why));
  }
  fault.entry = &table_[fault.page];
  fault.era = era_;
  const PageState state = fault.entry->state.load(std::memory_order_relaxed);
  fault.was_resident = state == PageState::dirty || (state == PageState::clean && !fault.writing);
  fault.prefetch_due = fault.prefetcher != nullptr && prefetch_policy_ != PrefetchPolicy::none &&
                       (state == PageState::remote || state == PageState::locked);
  if (!step(fault, false)) return false;
  if (state == PageState::empty) reclaim(batch_);  // a run of zero fills never waits, so it never polls
  return true;
}

bool Pager::advance(Fault& fault) {
  if (fault.era != era_) return true;
  const bool resolved = step(fault, true);
  // After the demand read is posted, so that this work hides inside its wait.
  if (std::exchange(fault.prefetch_due, false)) {
    prefetch(fault.prefetcher->on_miss(prefetch_policy_, fault.page, prefetch_window_));
  }
  return resolved;
}

void Pager::busy_wait(Fault& fault) {
  for (u64 turns = 0; !advance(fault); ++turns) {
    poll(fault.lane);
    platform_.relax(turns);
  }
}

bool Pager::resolve_ahead(PageNumber page, bool writing) {
  if (forbidden_[writing ? 1 : 0].load(std::memory_order_relaxed) != nullptr) return false;
  reclaim(batch_);
  // Marked as stalled already, since nobody waits for this page.
  Fault fault{.page = page, .writing = writing, .entry = &table_[page], .stalled = true};
  return step(fault, false);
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
      host_.allow_writes(fault.page);
      entry.unlock(PageState::dirty);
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
  Lane& lane = lanes_[fault.lane % lane_count_];
  const TryLocked lane_held(lane.lock);
  if (!lane_held || (state == PageState::remote && lane.queue->room() == 0)) return false;
  if (!claim(fault.page, entry, state)) {
    if (resident_.free_cells() == 0 && !std::exchange(fault.stalled, true)) counters_.reclaim_stalls.add();
    return false;
  }
  if (state == PageState::remote) {
    start_fetch(lane, fault.page, entry, fault.writing);
    fault.fetched = true;
    return false;
  }
  const Frame frame = host_.take_frame();
  host_.fill(fault.page, frame);
  counters_.zero_fills.add();
  counters_.touched_bytes.add(page_bytes);
  make_resident(fault.page, entry, frame, fault.writing);
  return true;
}

// Locks the page and gives it a cell, or does neither.
bool Pager::claim(PageNumber page, PageEntry& entry, PageState state) {
  if (!entry.try_lock(state)) return false;
  const std::optional<u32> cell = resident_.take(page, spare_laps_for(entry, state));
  if (cell) {
    entry.cell = *cell;
  } else {
    entry.unlock(state);
  }
  return cell.has_value();
}

void Pager::start_fetch(Lane& lane, PageNumber page, const PageEntry& entry, bool writing) {
  link_.expect_read(SlotTable::remote_address(entry.slot));  // so that its cache miss overlaps the version's
  lane.queue->read({.frame = host_.take_frame(),
                    .remote = SlotTable::remote_address(entry.slot),
                    .tweak = versions_.expected(entry.slot),
                    .epoch = entry.epoch,
                    .cookie = page | (writing ? for_writing : 0)});
  lane.fetching.store(true, std::memory_order_relaxed);
  counters_.fetches.add();
}

// The one way from a fetched frame to the host, so nothing unverified gets there.
std::optional<Arrival> Pager::finish_fetch(Lane& lane) {
  const auto finished = lane.queue->finish_one();
  if (!finished) return std::nullopt;
  if (lane.queue->idle()) lane.fetching.store(false, std::memory_order_relaxed);
  const secure::PageTransfer& transfer = finished->transfer;
  if (finished->bad_copies != 0 || !finished->intact) {
    u64 failures = 1;
    for (unsigned rest = finished->bad_copies; (rest &= rest - 1) != 0;) ++failures;
    counters_.integrity_failures.add(failures);
  }
  if (!finished->intact) report_bad_page(transfer, lane.queue->failure());
  if (finished->offloaded) counters_.offloaded_pages.add();
  return Arrival{transfer.cookie & ~for_writing, transfer.frame, (transfer.cookie & for_writing) != 0};
}

// A page that comes straight back was in use when it left. Without accessed bits that is the only sign.
u8 Pager::spare_laps_for(const PageEntry& entry, PageState state) const {
  const u32 evictions_since = static_cast<u32>(counters_.evictions.get()) - entry.evicted_at;
  return state == PageState::remote && evictions_since < resident_.capacity() / 4 ? 1 : 0;
}

void Pager::poll(size_t lane_number) {
  Lane& own = lanes_[lane_number % lane_count_];
  finish_fetches(own);
  finish_prefetches();
  const u32 polls = own.polls.load(std::memory_order_relaxed) + 1;
  own.polls.store(polls, std::memory_order_relaxed);
  if (polls % polls_per_visit_to_other_lanes == 0) {
    for (Lane& lane : std::span(lanes_).first(lane_count_)) finish_fetches(lane);
  }
  reclaim(batch_);
}

void Pager::finish_fetches(Lane& lane) {
  if (!lane.fetching.load(std::memory_order_relaxed)) return;
  const TryLocked held(lane.lock);
  if (!held) return;
  for (int count = 0; count < fetches_per_poll; ++count) {
    const std::optional<Arrival> arrival = finish_fetch(lane);
    if (!arrival) return;
    make_resident(arrival->page, table_[arrival->page], arrival->frame, arrival->writing);
  }
}

void Pager::make_resident(PageNumber page, PageEntry& entry, Frame frame, bool writing) {
  host_.install(page, frame, writing);
  entry.unlock(writing ? PageState::dirty : PageState::clean);
}

void Pager::report_bad_page(const secure::PageTransfer& transfer, const char* blame) {
  const Text page("integrity check failed for the page at ", Hex{address_of(transfer.cookie)}, " (id ",
                  transfer.tweak.page_id, ", version ", transfer.tweak.version, "): ");
  if (blame != nullptr) platform_.stop(Text(page, blame));
  platform_.stop(Text(page, "memory node ", link_.node_name(),
                      " returned altered, misplaced or stale bytes from offset ", transfer.remote));
}

}  // namespace farseal::dilos
