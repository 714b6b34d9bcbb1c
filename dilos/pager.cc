// Setting a pager up, and changes to whole ranges of pages.
#include "dilos/pager.h"

namespace farseal::dilos {
namespace {

constexpr size_t deepest_lane = 32;

u32 cells_for(Platform& platform, u64 local_bytes) {
  if (local_bytes < smallest_local_bytes || local_bytes > largest_local_bytes) {
    platform.stop(Text("a pager cannot work with ", local_bytes, " bytes of local memory"));
  }
  return static_cast<u32>(local_bytes / page_bytes);
}

}  // namespace

Pager::Pager(Platform& platform, Host& host, fabric::Link& link, const PagerSettings& settings,
             Counters& counters)
    : platform_(platform),
      host_(host),
      link_(link),
      counters_(counters),
      table_(platform),
      resident_(platform, cells_for(platform, settings.local_bytes), counters),
      slots_(platform, settings.versions != nullptr ? settings.versions->room_for_pages(link.node_bytes())
                                                    : link.node_bytes()),
      control_(platform, link, settings.timeout_ns),
      keys_(platform, control_, settings.route, settings.seals_per_epoch, settings.cipher),
      local_versions_(platform),
      versions_(settings.versions != nullptr ? *settings.versions : local_versions_),
      lane_depth_(std::min<size_t>(resident_.capacity() / frames_per_fault, deepest_lane)),
      lane_count_(std::clamp<size_t>(settings.lanes, 1, max_lanes)),
      prefetch_policy_(settings.prefetch),
      prefetch_window_(
          settings.prefetch == PrefetchPolicy::none ? 0 : std::min(lane_depth_, widest_prefetch_window)),
      batch_(std::min<size_t>(resident_.capacity() / frames_per_fault, max_batch)),
      writebacks_(platform, link, keys_, settings.route.in_background(), writeback_depth(),
                  settings.timeout_ns, settings.techniques) {
  const auto open = [&](Lane& lane, secure::Route route, size_t depth) {
    lane.queue = &platform.construct<secure::PageQueue>(platform, link, keys_, route, depth,
                                                        settings.timeout_ns, settings.techniques);
  };
  for (Lane& lane : std::span(lanes_).first(lane_count_)) open(lane, settings.route, lane_depth_);
  if (prefetch_window_ > 0) open(prefetch_lane_, settings.route.in_background(), prefetch_depth());
}

void Pager::discard(PageNumber first, u64 count) {
  std::array<PageNumber, max_batch> resident{};
  size_t resident_count = 0;
  const auto drop_resident = [&] {
    const auto pages = std::span(resident).first(std::exchange(resident_count, 0));
    if (!pages.empty()) host_.drop(pages);
    for (const PageNumber page : pages) {
      resident_.give_back(table_[page].cell);
      forget(table_[page]);
    }
  };

  table_.for_each_present(first, first + count, [&](PageNumber page, PageEntry& entry) {
    const PageState seen = entry.state.load(std::memory_order_acquire);
    if (seen == PageState::empty) return;
    const PageState state = lock_page(entry);
    if (state != PageState::empty) counters_.touched_bytes.subtract(page_bytes);
    if (!is_resident(state)) return forget(entry);
    resident[resident_count++] = page;
    if (resident_count == batch_) drop_resident();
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
    moved.cell = old.cell;
    moved.evicted_at = old.evicted_at;
    if (is_resident(state)) resident_.rename(moved.cell, page - from + to);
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
    if (is_resident(state)) ++resident;
    if (is_resident(state)) copy.cell = take_cell(page - from + to);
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

void Pager::adopt(const Exclusive& /*proof*/, PageNumber first, u64 count) {
  for (PageNumber page = first; page < first + count; ++page) {
    PageEntry& entry = empty_entry(page);
    entry.cell = take_cell(page);
    entry.unlock(PageState::dirty);
  }
  counters_.zero_fills.add(count);
  counters_.touched_bytes.add(count * page_bytes);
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
  counters_.touched_bytes.add(count * page_bytes);
  for (u64 index = 0; index < count; ++index) {
    PageEntry& entry = empty_entry(first + index);
    entry.epoch = epoch;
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
  counters_.touched_bytes.add(page_bytes);
  copy.epoch = original.epoch;
  copy.slot = original.slot;
  if (copy.slot != no_slot) {
    slots_.retain(copy.slot);
    keys_.retain(copy.epoch);
  }
  return copy;
}

u32 Pager::take_cell(PageNumber page) {
  const std::optional<u32> cell = resident_.take(page, 0);
  if (!cell) platform_.stop(Text("the host took more local memory than it had made room for"));
  return cell.value_or(0);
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
  entry.unlock(PageState::empty);
}

}  // namespace farseal::dilos
