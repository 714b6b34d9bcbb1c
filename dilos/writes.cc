// Knowing which pages have changed, on a host with no dirty bits.
//
// A write-protected page is known to be clean, but its first write costs a fault. So a page that is likely to
// be written is writable from the start, and its MAC at eviction is compared with the one that it came with.
#include "dilos/pager.h"

namespace farseal::dilos {

// For a locked page that has come for reading.
bool Pager::decide_writable(PageNumber page, PageEntry& entry, const u8* contents) {
  if (mac_ == nullptr || !may_write()) return false;
  entry.set(awaits_write);
  const bool is_expected = write_predictor_.expects_write(page, entry);
  if (!is_expected && !host_.wants_every_tag()) return false;
  if (entry.slot != no_slot) {
    tags_[entry.cell] = mac_->tag(contents);
  } else if (!is_zeros(contents)) {
    return false;  // the host may not have these bytes to give a second time
  }
  entry.set(has_tag);
  return is_expected;
}

// For a clean page that has been locked, which this unlocks.
void Pager::allow_writes(PageNumber page, PageEntry& entry) {
  write_predictor_.note_write_fault(page, entry);
  const u64 after = lock_for_writes_ahead(page, 1);
  const u64 before = after == 0 ? lock_for_writes_ahead(page, -1) : 0;
  host_.allow_writes(page - before, before + 1 + after);
  for (PageNumber each = page - before; each <= page + after; ++each) table_[each].unlock(PageState::dirty);
}

// A thread that writes local pages in order is given as many more as there are writable ones behind it.
u64 Pager::lock_for_writes_ahead(PageNumber page, i64 step) {
  u64 count = 0;
  for (; count < batch_; ++count) {
    const PageNumber next = page + step * (count + 1);
    PageEntry* entry = table_.find(next);
    if (state_of(page - step * (count + 1)) != PageState::dirty || entry == nullptr || !entry->has(has_tag) ||
        host_.is_off_limits(next) || !entry->try_lock(PageState::clean))
      break;
  }
  return count;
}

bool Pager::has_changed(const Victim& victim, PageEntry& entry) {
  bool changed = victim.dirty;
  if (entry.take(has_tag) && victim.dirty) {
    const u8* contents = victim.contents.data;
    changed = entry.slot == no_slot ? !is_zeros(contents)
                                    : !secure::same_tag(mac_->tag(contents), tags_[entry.cell]);
  }
  write_predictor_.note_eviction(victim.page, entry, victim.dirty, changed);
  return changed;
}

}  // namespace farseal::dilos
