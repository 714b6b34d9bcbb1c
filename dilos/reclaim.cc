// Eviction in batches, ahead of need. There is no reclaimer thread: the work is done by whoever polls, which
// is usually somebody waiting for a fetch or with nothing to do.
#include <algorithm>

#include "dilos/pager.h"

namespace farseal::dilos {

bool Pager::tidy() {
  const bool fetching = finish_all_fetches();
  return reclaim(2 * batch_) || fetching;
}

void Pager::settle() {
  for (u64 turns = 0; finish_all_fetches() || reclaim(0); ++turns) platform_.relax(turns);
}

// True if some are still in flight.
bool Pager::finish_all_fetches() {
  finish_prefetches();
  bool fetching = prefetch_lane_.fetching.load(std::memory_order_relaxed);
  for (Lane& lane : std::span(lanes_).first(lane_count_)) {
    finish_fetches(lane);
    fetching |= lane.fetching.load(std::memory_order_relaxed);
  }
  return fetching;
}

// Takes eviction one step on. False if there was nothing to do.
bool Pager::reclaim(size_t free_wanted) {
  if (leaving_.load(std::memory_order_relaxed) == 0 && resident_.free_cells() >= free_wanted) return false;
  const TryLocked held(reclaiming_);
  if (!held) return true;

  while (const auto written = writebacks_.finish_one()) {
    if (written->offloaded) counters_.offloaded_pages.add();
    host_.release_frame(written->transfer.frame);
    finish_eviction(table_[written->transfer.cookie]);
  }
  if (victim_count_ == 0 && writebacks_.room() >= batch_ && resident_.free_cells() + leaving_ < free_wanted) {
    choose_victims();
  }
  if (victim_count_ > 0 && host_.flushed()) settle_victims();
  return true;
}

void Pager::choose_victims() {
  // Their entries are scattered and cold, and locking them one by one would wait for each in turn.
  resident_.preview(batch_, [this](PageNumber page) { __builtin_prefetch(&table_[page], 1); });
  const auto age = [this](PageNumber page) { host_.take_accessed(page); };
  resident_.sweep(batch_, age, [this](PageNumber page) {
    PageEntry& entry = table_[page];
    const PageState state = entry.state.load(std::memory_order_relaxed);
    if (!is_resident(state) || host_.take_accessed(page) || !entry.try_lock(state)) return false;
    victims_[victim_count_++] = {.page = page, .dirty = state == PageState::dirty, .contents = {}};
    return true;
  });
  if (victim_count_ == 0) return;

  const auto victims = std::span(victims_).first(victim_count_);
  std::sort(victims.begin(), victims.end(), [](const Victim& a, const Victim& b) { return a.page < b.page; });
  leaving_ += victim_count_;
  counters_.reclaim_batches.add();
  host_.detach(victims);
}

void Pager::settle_victims() {
  for (const Victim& victim : std::span(victims_).first(std::exchange(victim_count_, 0))) {
    PageEntry& entry = table_[victim.page];
    if (victim.fate == Victim::Fate::kept) {
      --leaving_;
      entry.unlock(victim.dirty ? PageState::dirty : PageState::clean);
    } else if (victim.fate == Victim::Fate::zeros) {
      release_slot(entry);
      finish_eviction(entry);
    } else if (victim.dirty) {
      write_back(victim, entry);
    } else {
      finish_eviction(entry);
    }
  }
  writebacks_.flush();
  counters_.remote_bytes.set(slots_.used_bytes());
}

// A page leaves a slot that is shared, frozen, or has no versions left.
secure::Tweak Pager::prepare_slot(PageEntry& entry) {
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
void Pager::write_back(const Victim& victim, PageEntry& entry) {
  const secure::Tweak tweak = prepare_slot(entry);
  entry.epoch = keys_.acquire_for_sealing();
  if (!tweak_fits(keys_.key(entry.epoch).cipher(), tweak)) {
    platform_.stop(
        Text("page id ", tweak.page_id, " or version ", tweak.version, " overflows AES-GCM's nonce"));
  }
  writebacks_.write({.frame = victim.contents,
                     .remote = SlotTable::remote_address(entry.slot),
                     .tweak = tweak,
                     .epoch = entry.epoch,
                     .cookie = victim.page});
  counters_.writebacks.add();
}

void Pager::finish_eviction(PageEntry& entry) {
  counters_.evictions.add();
  entry.evicted_at = static_cast<u32>(counters_.evictions.get());
  if (entry.slot == no_slot) counters_.touched_bytes.subtract(page_bytes);
  resident_.give_back(entry.cell);
  --leaving_;
  entry.unlock(entry.slot != no_slot ? PageState::remote : PageState::empty);
}

}  // namespace farseal::dilos
