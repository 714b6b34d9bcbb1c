// Setting a pager up, and changes to whole ranges of pages.
#include "dilos/pager.h"

namespace farseal::dilos {
namespace {

constexpr size_t lanes_per_background = 4;

secure::PageMac& make_mac(Platform& platform) {
  auto& key = *new (platform.allocate_secret(sizeof(secure::PageMac::Key))) secure::PageMac::Key;
  platform.fill_random({reinterpret_cast<u8*>(&key), sizeof(key)});
  return *new (platform.allocate_secret(sizeof(secure::PageMac))) secure::PageMac(key);
}

u32 cells_for(Platform& platform, u64 local_bytes) {
  if (local_bytes < smallest_local_bytes || local_bytes > largest_local_bytes) {
    platform.stop(Text("a pager cannot work with ", local_bytes, " bytes of local memory"));
  }
  return static_cast<u32>(local_bytes / page_bytes);
}

size_t backgrounds_for(size_t lanes) {
  return std::clamp(lanes / lanes_per_background, std::min<size_t>(lanes, 2), most_backgrounds);
}

// Three queue pairs are left for the keys, the counter trees and a hand-off.
size_t lanes_for(size_t wanted, const fabric::Link& link) {
  size_t lanes = std::clamp<size_t>(wanted, 1, max_lanes);
  while (lanes > 1 && lanes + 2 * backgrounds_for(lanes) + 3 > link.most_queue_pairs()) --lanes;
  return lanes;
}

}  // namespace

Pager::Pager(Platform& platform, Host& host, fabric::Link& link, const PagerSettings& settings,
             Counters& counters)
    : platform_(platform),
      host_(host),
      link_(link),
      counters_(counters),
      trace_(settings.trace),
      lane_count_(lanes_for(settings.lanes, link)),
      background_count_(backgrounds_for(lane_count_)),
      table_(platform),
      resident_(platform, cells_for(platform, settings.local_bytes), lane_count_, *settings.eviction,
                counters),
      slots_(platform, settings.versions != nullptr ? settings.versions->room_for_pages(link.node_bytes())
                                                    : link.node_bytes()),
      control_(platform, link, settings.timeout_ns),
      keys_(platform, control_, settings.route, settings.seals_per_epoch, settings.cipher),
      local_versions_(platform),
      versions_(settings.versions != nullptr ? *settings.versions : local_versions_),
      tags_(platform) {
  size_t frames = 0;
  const auto open = [&](Queue& queue, secure::Route route, size_t depth) {
    queue.transfers = &platform.construct<secure::PageQueue>(platform, link, keys_, route, depth,
                                                             settings.timeout_ns, settings.techniques);
    queue.share = std::exchange(frames, frames + depth);
  };
  const secure::Route background = settings.route.in_background();
  for (Reclaimer& reclaimer : std::span(reclaimers_).first(background_count_))
    open(reclaimer, background, deepest_background);
  for (Lane& lane : std::span(lanes_).first(lane_count_)) open(lane, settings.route, deepest_lane);
  if (settings.prefetch != PrefetchPolicy::none) {
    for (PrefetchQueue& queue : std::span(prefetch_queues_).first(background_count_))
      open(queue, background, deepest_background);
    for (size_t lane = 0; lane < lane_count_; ++lane) {
      lanes_[lane].prefetcher = &platform.construct<Prefetcher>(settings.prefetch, table_, resident_.clock(),
                                                                counters.prefetches_used.on(lane));
    }
  }
  if (!settings.has_dirty_bits) mac_ = &make_mac(platform);
}

void Pager::fit_to_cap() {
  reserve_.store(least_reserve(), std::memory_order_relaxed);
  versions_.fit_to(u64{cap_pages()} * page_bytes);
}

void Pager::discard(PageNumber first, u64 count) {
  std::array<PageNumber, max_batch> resident;  // NOLINT: filled below
  std::array<CellNumber, max_batch> cells;     // NOLINT: filled below
  size_t resident_count = 0;
  const auto drop_resident = [&] {
    const auto pages = std::span(resident).first(std::exchange(resident_count, 0));
    if (pages.empty()) return;
    host_.drop(pages);
    resident_.free_unchosen(std::span(cells).first(pages.size()));
    for (const PageNumber page : pages) forget(table_[page]);
  };

  table_.for_each_present(first, first + count, [&](PageNumber page, PageEntry& entry) {
    const PageState seen = entry.state.load(std::memory_order_acquire);
    if (seen == PageState::empty) return;
    const PageState state = lock_page(entry);
    if (state != PageState::empty) counters_.touched_bytes.subtract(page_bytes);
    trace(Event::discard, page);
    if (!is_resident(state)) return forget(entry);
    cells[resident_count] = entry.cell();
    resident[resident_count++] = page;
    if (resident_count >= batch()) drop_resident();
  });
  drop_resident();
  counters_.remote_bytes.set(slots_.used_bytes());
}

void Pager::renumber(const Exclusive& /*proof*/, PageNumber from, PageNumber to, u64 count) {
  // Waiting for one page could start the eviction of another, halfway through its move.
  settle();

  table_.for_each_present(from, from + count, [&](PageNumber page, PageEntry& old) {
    if (old.state.load(std::memory_order_acquire) == PageState::empty) return;
    const PageState state = lock_page(old);
    PageEntry& moved = empty_entry(page - from + to);
    moved.epoch = old.epoch;
    moved.slot = std::exchange(old.slot, no_slot);
    moved.set_link(old.cell());
    moved.history = old.history.load();
    moved.marks = old.marks.exchange(0) & ~probed;
    trace(Event::discard, page);
    if (is_resident(state)) resident_.rename(moved.cell(), page - from + to);
    moved.unlock(state);
    forget(old);
  });
}

// A page and its copy share a page id and a slot until either is written, and each write has a version of its
// own.
u64 Pager::duplicate(const Exclusive& /*proof*/, PageNumber from, PageNumber to, u64 count) {
  u64 resident = 0;
  table_.for_each_present(from, from + count, [&](PageNumber page, const PageEntry& original) {
    const PageState state = settled_state(original);
    if (state == PageState::empty) return;
    PageEntry& copy = share_copy(original, page - from + to);
    if (is_resident(state)) {
      const std::optional<CellNumber> cell = resident_.take_shared(page - from + to);
      if (!cell) platform_.stop(Text("the host took more local memory than it had made room for"));
      copy.set_link(*cell);
      if (original.has(has_tag) && copy.slot != no_slot) tags_[copy.cell()] = tags_[original.cell()];
      copy.set(original.marks & has_tag);
      ++resident;
    }
    copy.unlock(state);
  });
  return resident;
}

void Pager::share_sealed(const Exclusive& /*proof*/, PageNumber from, PageNumber to, u64 count) {
  table_.for_each_present(from, from + count, [&](PageNumber page, const PageEntry& original) {
    if (settled_state(original) != PageState::dirty && original.slot != no_slot)
      share_copy(original, page - from + to).unlock(PageState::remote);
  });
}

u64 Pager::adopt(const Exclusive& /*proof*/, PageNumber first, u64 count) {
  u64 adopted = 0;
  for (; adopted < count; ++adopted) {
    PageEntry& entry = empty_entry(first + adopted);
    const std::optional<CellNumber> cell = resident_.take_shared(first + adopted);
    if (!cell) break;
    entry.set_link(*cell);
    resident_.clock().stamp(entry);
    entry.unlock(PageState::dirty);
    trace(Event::fill_ahead, first + adopted);
  }
  counters_.zero_fills.on(0).add(adopted);
  counters_.touched_bytes.on(0).add(adopted * page_bytes);
  return adopted;
}

void Pager::evict_all() {
  for (u64 turns = 0; finish_all_fetches() || reclaim(resident_.capacity()); ++turns) platform_.relax(turns);
}

void Pager::adopt_sealed(const Exclusive& /*proof*/, PageNumber first, Slot first_slot, u64 count,
                         secure::Epoch epoch, bool frozen) {
  if (counters_.writebacks.get() != 0)
    platform_.stop(Text("a pager that has written pages cannot adopt slots"));
  slots_.adopt(first_slot, count, frozen);
  keys_.retain(epoch, count);
  counters_.touched_bytes.on(0).add(count * page_bytes);
  for (u64 index = 0; index < count; ++index) {
    PageEntry& entry = empty_entry(first + index);
    entry.epoch = static_cast<u8>(epoch);
    entry.slot = first_slot + static_cast<Slot>(index);
    entry.unlock(PageState::remote);
  }
  counters_.remote_bytes.set(slots_.used_bytes());
}

PageState Pager::settled_state(const PageEntry& entry) {
  const PageState state = entry.state.load(std::memory_order_acquire);
  if (state == PageState::locked) platform_.stop(Text("the host copied a page that was still in transit"));
  return state;
}

PageEntry& Pager::empty_entry(PageNumber page) {
  PageEntry& entry = table_[page];
  if (entry.state.load(std::memory_order_acquire) != PageState::empty)
    platform_.stop(Text("the host put a page at ", Hex{address_of(page)}, ", which already has one"));
  return entry;
}

// Gives an empty page the original's sealed copy, if it has one. The caller sets the page's state.
PageEntry& Pager::share_copy(const PageEntry& original, PageNumber page) {
  PageEntry& copy = empty_entry(page);
  counters_.touched_bytes.on(0).add(page_bytes);
  copy.epoch = original.epoch;
  copy.slot = original.slot;
  copy.history = original.history.load();
  if (copy.slot != no_slot) {
    slots_.retain(copy.slot);
    keys_.retain(copy.epoch);
  }
  return copy;
}

PageState Pager::state_of(PageNumber page) {
  const PageEntry* entry = table_.find(page);
  return entry != nullptr ? entry->state.load(std::memory_order_acquire) : PageState::empty;
}

// Returns the state that the page was in.
PageState Pager::lock_page(PageEntry& entry) {
  for (u64 turns = 0;; ++turns) {
    const PageState state = entry.state.load(std::memory_order_relaxed);
    if (state != PageState::locked && entry.try_lock(state)) return state;
    poll(turns);
    platform_.relax(turns);
  }
}

void Pager::release_slot(PageEntry& entry) {
  if (entry.slot == no_slot) return;
  slots_.release(std::exchange(entry.slot, no_slot), [this](u64 extent) { control_.release_extent(extent); });
  keys_.release(entry.epoch);
}

// Empties a locked page that has no frame.
void Pager::forget(PageEntry& entry) {
  release_slot(entry);
  if (entry.has(keepable)) counters_.keepable_pages.subtract(1);
  entry.marks.store(0, std::memory_order_relaxed);
  entry.unlock(PageState::empty);
}

}  // namespace farseal::dilos
