// Eviction in batches, ahead of need. The work is done by whoever polls, which is usually somebody waiting
// for a fetch or with nothing to do, unless the host has a thread for it.
//
// The host unmaps one batch at a time. Several reclaimers can compare, seal and write theirs meanwhile.
#include <algorithm>

#include "base/locked_patiently.h"
#include "dilos/pager.h"
#include "dilos/remote_reserve.h"

namespace farseal::dilos {

// Locks the pages that the policy chooses.
class Pager::Choice final : public Candidates {
 public:
  Choice(Pager& pager, Reclaimer& reclaimer, size_t batch)
      : pager_(pager), reclaimer_(reclaimer), batch_(batch) {}

  // Takes up to a batch, of which up to `most_keepable` are keepable pages.
  void make(u64 most_keepable) {
    keepable_left_ = most_keepable;
    pager_.resident_.choose(batch_, *this);
    pager_.counters_.keepable_pages.subtract(most_keepable - keepable_left_);
  }

  bool take_accessed(CellNumber cell) override {
    const PageNumber page = pager_.resident_.page_in(cell);
    if (!pager_.host_.take_accessed(page)) return false;
    if (pager_.table_[page].take(prefetched)) pager_.counters_.prefetches_used.on(0).add();
    return true;
  }

  bool try_evict(CellNumber cell, u8 note) override {
    const PageNumber page = pager_.resident_.page_in(cell);
    PageEntry& entry = pager_.table_[page];
    const PageState state = entry.glance();
    if (!is_resident(state) || reclaimer_.victim_count == batch_ || pager_.host_.must_stay(page) ||
        (keepable_left_ == 0 && entry.has(keepable)) || !entry.try_lock(state))
      return false;
    if (entry.take(keepable)) --keepable_left_;
    pager_.resident_.clock().stamp(entry, note);
    // Pages that a policy treats alike leave in the order in which they came.
    Victim*& previous = last_alike_[std::bit_width(note)];
    if (previous != nullptr && page - previous->page + longest_trail < 2 * longest_trail)
      previous->trail = static_cast<i32>(page - previous->page);
    previous = &reclaimer_.victims[reclaimer_.victim_count++];
    *previous = {.page = page, .dirty = state == PageState::dirty, .contents = {}};
    return true;
  }

  void expect(CellNumber cell) override {
    __builtin_prefetch(&pager_.table_.place_of(pager_.resident_.page_in(cell)), 1);
  }

 private:
  static constexpr u64 longest_trail = u64{1} << 31;

  Pager& pager_;
  Reclaimer& reclaimer_;
  size_t batch_;
  u64 keepable_left_ = 0;
  std::array<Victim*, 9> last_alike_{};
};

// Collects pages that have left, so that their cells are freed under one lock.
class Pager::Departures {
 public:
  explicit Departures(Pager& pager) : pager_(pager) {}

  void add(PageNumber page, PageEntry& entry, i32 trail, bool was_written) {
    pager_.trace(Event::evict, page, was_written);
    if (entry.take(prefetched)) ++(was_written ? used_ : wasted_);
    entry.take(hinted | probed | ends_trail);
    cells_[count_++] = entry.cell();
    entry.set_link(static_cast<u32>(trail));
    if (entry.slot == no_slot) pager_.counters_.touched_bytes.subtract(page_bytes);
    if (entry.slot == no_slot) entry.marks.store(0, std::memory_order_relaxed);
    entry.unlock(entry.slot != no_slot ? PageState::remote : PageState::empty);
  }

  void finish() {
    if (count_ == 0) return;
    pager_.counters_.evictions.add(count_);
    pager_.counters_.prefetches_used.on(0).add(used_);
    pager_.counters_.prefetches_wasted.add(wasted_);
    pager_.resident_.free_chosen(std::span(cells_).first(count_));
    pager_.leaving_ -= count_;
  }

 private:
  Pager& pager_;
  std::array<CellNumber, deepest_background> cells_;  // NOLINT: filled by add()
  size_t count_ = 0;
  u64 used_ = 0;
  u64 wasted_ = 0;
};

bool Pager::tidy() {
  const bool fetching = finish_all_fetches();
  return reclaim_ahead() || fetching;
}

void Pager::settle() {
  for (u64 turns = 0; finish_all_fetches() || reclaim(0); ++turns) platform_.relax(turns);
}

// True if some are still in flight.
bool Pager::finish_all_fetches() {
  bool fetching = false;
  for (size_t number = 0; number < background_count_; ++number) fetching |= finish_prefetches(number);
  for (size_t lane = 0; lane < lane_count_; ++lane) {
    finish_fetches(lane);
    fetching |= lanes_[lane].is_busy.load(std::memory_order_acquire);
  }
  return fetching;
}

// For a page that nobody is waiting for. The last free cells are left to faults.
bool Pager::has_room_ahead(size_t lane) {
  const auto has_room = [this] { return resident_.free_cells() > least_reserve() / 2; };
  if (has_room()) return true;
  keep_ahead(lane);
  if (has_room()) return true;
  raise_reserve();
  for (u64 turns = 0; !has_room(); ++turns) {
    if (!host_.waits_for_reclaim(turns)) return false;
  }
  return true;
}

// Free cells are memory that holds no page. So the reserve is small, unless reclaim has lately come too late.
void Pager::raise_reserve() {
  const size_t most =
      std::max(least_reserve(), std::min<size_t>(resident_.capacity() / 16, 4 * batch() * background_count_));
  reserve_.store(std::min(reserve_.load(std::memory_order_relaxed) + batch() / 4, most),
                 std::memory_order_relaxed);
}

// Takes eviction one step on. False if there was nothing to do.
bool Pager::reclaim(size_t free_wanted, size_t lane) {
  if (leaving_.load(std::memory_order_acquire) == 0 && resident_.free_cells() >= free_wanted) return false;
  if (!host_.reclaims_here()) return true;
  const auto wants_more = [&] { return resident_.free_cells() + leaving_ < free_wanted; };
  bool has_started = false;
  for (size_t offset = 0; offset < background_count_; ++offset) {
    Reclaimer& reclaimer = reclaimers_[(lane + offset) % background_count_];
    if (!reclaimer.is_busy.load(std::memory_order_relaxed) && (has_started || !wants_more())) continue;
    // The thread that has the batch is helped only by one that cannot go on without it.
    if (reclaimer.is_passed_on.load(std::memory_order_relaxed) && free_wanted != 0 &&
        resident_.free_cells() != 0)
      continue;
    const TryLocked held(reclaimer.lock);
    if (!held) continue;
    advance_eviction(reclaimer);
    if (has_started || !wants_more() || reclaimer.victim_count != 0 ||
        reclaimer.transfers->in_flight() > batch() || !detaching_.try_lock())
      continue;
    has_started = true;
    start_eviction(reclaimer, free_wanted);
    if (!reclaimer.is_passed_on.load(std::memory_order_relaxed)) advance_eviction(reclaimer);
  }
  return true;
}

bool Pager::finish_evictions() {
  bool is_unfinished = false;
  for (Reclaimer& reclaimer : std::span(reclaimers_).first(background_count_)) {
    if (!reclaimer.is_passed_on.load(std::memory_order_acquire)) continue;
    is_unfinished = true;
    if (const TryLocked held(reclaimer.lock); held) advance_eviction(reclaimer);
  }
  return is_unfinished;
}

// Whether no cell is free, or will become so or become evictable by the end of a transfer.
bool Pager::is_starved() const {
  const auto is_busy = [](const Queue& queue) { return queue.is_busy.load(std::memory_order_relaxed); };
  return resident_.free_cells() == 0 && leaving_ == 0 && std::ranges::none_of(lanes_, is_busy) &&
         std::ranges::none_of(prefetch_queues_, is_busy);
}

void Pager::start_eviction(Reclaimer& reclaimer, size_t free_wanted) {
  reserve_.store(std::max(reserve_.load(std::memory_order_relaxed) - 1, least_reserve()),
                 std::memory_order_relaxed);
  const size_t wanted = batch();
  Choice choice(*this, reclaimer, wanted);
  // A fork or a hand-off can need more cells than the working pages have, and the host may be holding those.
  const bool insists = free_wanted > cap_pages() / 8;
  const u64 most_keepable = insists ? wanted : keepable_pages_to_let_go(counters_, leaving_);
  choice.make(most_keepable);
  if (reclaimer.victim_count == 0 && most_keepable == 0 && is_starved()) choice.make(wanted);
  if (reclaimer.victim_count < wanted) resident_.gather();
  if (reclaimer.victim_count == 0) return detaching_.unlock();

  const auto victims = std::span(reclaimer.victims).first(reclaimer.victim_count);
  std::sort(victims.begin(), victims.end(), [](const Victim& a, const Victim& b) { return a.page < b.page; });
  leaving_ += victims.size();
  reclaimer.is_busy.store(true, std::memory_order_relaxed);
  counters_.reclaim_batches.add();
  host_.detach(victims, reclaimer.share);
  reclaimer.is_detaching = true;
  reclaimer.is_passed_on = true;  // before the other thread can look
  if (!host_.passes_on(victims)) reclaimer.is_passed_on.store(false, std::memory_order_relaxed);
}

void Pager::advance_eviction(Reclaimer& reclaimer) {
  if (reclaimer.is_detaching) {
    if (!host_.flushed()) return;
    reclaimer.is_detaching = false;
    detaching_.unlock();
  }
  if (reclaimer.victim_count > 0) settle_victims(reclaimer);
  Departures departures(*this);
  u64 offloaded = 0;
  while (const auto written = reclaimer.transfers->finish_one()) {
    offloaded += written->offloaded ? 1 : 0;
    host_.release_frame(written->transfer.frame);
    const PageNumber page = written->transfer.cookie;
    departures.add(page, table_[page], written->transfer.second_cookie, true);
  }
  if (offloaded != 0) counters_.offloaded_pages.on(0).add(offloaded);
  departures.finish();
  if (!reclaimer.transfers->idle()) return;
  reclaimer.is_busy.store(false, std::memory_order_relaxed);
  reclaimer.is_passed_on.store(false, std::memory_order_relaxed);
}

void Pager::settle_victims(Reclaimer& reclaimer) {
  Departures departures(*this);
  size_t kept = 0;
  for (const Victim& victim : std::span(reclaimer.victims).first(std::exchange(reclaimer.victim_count, 0))) {
    PageEntry& entry = table_[victim.page];
    if (victim.fate == Victim::Fate::kept) {
      resident_.keep(entry.cell(), PageClock::note_of(entry));
      entry.unlock(victim.dirty ? PageState::dirty : PageState::clean);
      ++kept;
    } else if (victim.fate == Victim::Fate::zeros) {
      release_slot(entry);
      departures.add(victim.page, entry, victim.trail, false);
    } else if (has_changed(victim, entry)) {
      write_back(reclaimer, victim, entry);
    } else {
      if (victim.dirty) host_.release_frame(victim.contents);
      if (victim.dirty) counters_.writebacks_spared.add();
      departures.add(victim.page, entry, victim.trail, false);
    }
  }
  reclaimer.transfers->flush();
  counters_.remote_bytes.set(slots_.used_bytes());
  if (kept != 0) resident_.gather();  // the cells that lanes hold may be all that can be had
  leaving_ -= kept;
  departures.finish();
}

// A page leaves a slot that is shared, frozen, or has no versions left.
secure::Tweak Pager::prepare_slot(PageEntry& entry) {
  const LockedPatiently locked(versioning_, platform_);
  if (entry.slot != no_slot && slots_.is_frozen(entry.slot)) release_slot(entry);
  if (entry.slot != no_slot) keys_.release(entry.epoch);
  for (Slot previous = entry.slot;; previous = no_slot) {
    entry.slot = slots_.make_writable(previous);
    if (entry.slot == no_slot) {
      platform_.stop(Text("memory node ", link_.node_name(), " is full: its ", link_.node_bytes(),
                          " bytes cannot hold the program's far memory (raise --memnode-size)"));
    }
    if (entry.slot != previous && slots_.take_renewal(entry.slot)) versions_.renew(entry.slot);
    if (const std::optional<secure::Tweak> tweak = versions_.advance(entry.slot, previous)) return *tweak;
    slots_.retire(entry.slot, [this](u64 extent) { control_.release_extent(extent); });
  }
}

// The page stays locked until the write completes, so no read can overtake it on another queue pair.
void Pager::write_back(Reclaimer& reclaimer, const Victim& victim, PageEntry& entry) {
  const secure::Tweak tweak = prepare_slot(entry);
  entry.epoch = static_cast<u8>(keys_.acquire_for_sealing());
  if (!tweak_fits(keys_.key(entry.epoch).cipher(), tweak)) {
    platform_.stop(
        Text("page id ", tweak.page_id, " or version ", tweak.version, " overflows AES-GCM's nonce"));
  }
  reclaimer.transfers->write({.frame = victim.contents,
                              .remote = SlotTable::remote_address(entry.slot),
                              .tweak = tweak,
                              .epoch = entry.epoch,
                              .cookie = victim.page,
                              .second_cookie = victim.trail});
  counters_.writebacks.add();
}

}  // namespace farseal::dilos
