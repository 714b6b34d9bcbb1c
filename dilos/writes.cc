// Knowing which pages have changed, on a host with no dirty bits.
//
// A write-protected page is known to be clean, but its first write costs a fault. So a page that is likely to
// be written is writable from the start, and its MAC at eviction is compared with the one that it came with.
#include "dilos/pager.h"

namespace farseal::dilos {
namespace {

constexpr u64 most_guessed_late = 8;

}  // namespace

// For a locked page that has come for reading.
bool Pager::decide_writable(PageNumber page, PageEntry& entry, const u8* contents) {
  if (mac_ == nullptr || !may_write()) return false;
  entry.set(awaits_write);
  if (!write_predictor_.expects_write(page, entry)) return false;
  if (entry.slot != no_slot) {
    tags_[entry.cell()] = mac_->tag(contents);
  } else if (!is_zeros(contents)) {
    return false;  // the host may not have these bytes to give a second time
  }
  entry.set(has_tag);
  return true;
}

// For a clean page that has been locked, which this unlocks.
void Pager::allow_writes(PageNumber page, PageEntry& entry) {
  write_predictor_.note_write_fault(page, entry);
  const u64 after = prepare_writes_ahead(page, 1);
  const u64 before = prepare_writes_ahead(page, -1);
  host_.allow_writes(page - before, before + 1 + after);
  for (PageNumber each = page - before; each <= page + after; ++each) table_[each].unlock(PageState::dirty);
}

// A thread that writes local pages in order is given as many more as there are writable ones behind it. So
// are a few that came before the predictor had learnt to expect their writes. This locks and tags them, and
// returns how many.
u64 Pager::prepare_writes_ahead(PageNumber page, i64 step) {
  if (mac_ == nullptr) return 0;
  u64 count = 0;
  for (bool is_in_order = true; count < batch(); ++count) {
    const PageNumber next = page + step * (count + 1);
    PageEntry* entry = table_.find(next);
    is_in_order = is_in_order && state_of(page - step * (count + 1)) == PageState::dirty;
    if (entry == nullptr ||
        !(is_in_order || (count < most_guessed_late && write_predictor_.expects_write(next, *entry))) ||
        host_.is_off_limits(next) || !entry->try_lock(PageState::clean))
      break;
    if (entry->slot != no_slot || entry->has(has_tag)) continue;
    entry->unlock(PageState::clean);
    break;
  }
  const PageNumber first = step > 0 ? page + 1 : page - count;
  std::array<secure::Block, max_batch> tags;  // NOLINT: filled by the host
  const bool is_tagged = count != 0 && host_.tag_pages(first, *mac_, std::span(tags).first(count));
  for (u64 index = 0; index < count; ++index) {
    PageEntry& entry = table_[first + index];
    if (is_tagged) tags_[entry.cell()] = tags[index];
    is_tagged ? entry.set(has_tag) : entry.unlock(PageState::clean);
  }
  return is_tagged ? count : 0;
}

bool Pager::has_changed(const Victim& victim, PageEntry& entry) {
  bool changed = victim.dirty;
  if (entry.take(has_tag) && victim.dirty) {
    const u8* contents = victim.contents.data;
    changed = entry.slot == no_slot ? !is_zeros(contents)
                                    : !secure::same_tag(mac_->tag(contents), tags_[entry.cell()]);
  }
  write_predictor_.note_eviction(victim.page, entry, victim.dirty, changed);
  return changed;
}

}  // namespace farseal::dilos
