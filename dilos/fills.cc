// Giving empty pages their first bytes. Where the host allows it, neighbours are filled by the same fault.
// Those that are never written cost no transfer, since a page that is still zeros is simply dropped.
#include "dilos/pager.h"

namespace farseal::dilos {
namespace {

constexpr u64 roomy_block = 64;
constexpr u64 widest_fill = 512;
// A block of which so many pages are in use is filled up.
constexpr u64 dense_block = 16;
constexpr u64 used_in_dense_block = 3;
// A mapping so much larger than the cap may well be sparse, so one touch does not fill a block there.
constexpr u64 caps_per_sparse_mapping = 64;

PageSpan block_of(PageNumber page, u64 pages) {
  return {round_down(page, pages), round_down(page, pages) + pages};
}

}  // namespace

bool Pager::is_roomy() const { return free_pages() > resident_.capacity() / 8 + widest_fill; }

// The fault's page is locked and has a cell.
void Pager::fill(const Fault& fault) {
  if (fault.zeros.contains(fault.page) && may_write()) return fill_run(fault, choose_fill(fault));
  const Frame frame = host_.take_frame(lanes_[fault.lane].share);
  host_.fill(fault.page, frame);
  counters_.zero_fills.on(fault.lane).add();
  counters_.touched_bytes.on(fault.lane).add(page_bytes);
  if (fault.writing) {
    fault.entry->set(keepable);
    counters_.keepable_pages.on(fault.lane).add();
  }
  make_resident({fault.page, frame, fault.writing || decide_writable(fault.page, *fault.entry, frame.data)},
                *fault.entry);
}

void Pager::fill_run(const Fault& fault, const PageSpan& wanted) {
  const auto take = [&](PageNumber page) {
    if (!wanted.contains(page) || !fault.zeros.contains(page) || host_.is_off_limits(page)) return false;
    PageEntry& entry = table_[page];
    if (entry.glance() != PageState::empty || !has_room_ahead(fault.lane) ||
        !claim(fault.lane, page, entry, PageState::empty, Admission::Cause::fill))
      return false;
    trace(Event::fill_ahead, page);
    return true;
  };
  PageSpan run{fault.page, fault.page + 1};
  while (take(run.end)) ++run.end;
  while (take(run.first - 1)) --run.first;

  const bool writable =
      fault.writing || fault.fills_blocks || write_predictor_.expects_write(fault.page, *fault.entry);
  counters_.zero_fills.on(fault.lane).add(run.pages());
  counters_.touched_bytes.on(fault.lane).add(run.pages() * page_bytes);
  if (fault.writing) counters_.keepable_pages.on(fault.lane).add(run.pages());
  host_.install_zeros(run.first, run.pages(), writable);
  for (PageNumber page = run.first; page < run.end; ++page) {
    PageEntry& entry = table_[page];
    entry.marks.store(has_tag | (fault.writing ? keepable : awaits_write), std::memory_order_relaxed);
    entry.unlock(writable ? PageState::dirty : PageState::clean);
  }
}

// Memory that is first touched in order is filled as far ahead as it is in use behind.
PageSpan Pager::choose_fill(const Fault& fault) {
  const PageNumber page = fault.page;
  const u64 widest = is_roomy() ? widest_fill : batch();
  PageSpan wanted{page - std::min(page, used_run(page, 1, fault.zeros, widest - 1)),
                  page + 1 + used_run(page, -1, fault.zeros, widest - 1)};
  if (!fault.fills_blocks) return wanted;
  const auto others_used_in = [&](const PageSpan& block) {
    u64 used = 0;
    for_each_used(block.first, block.pages(),
                  [&](PageNumber other, PageState /*state*/) { used += other != page ? 1 : 0; });
    return used;
  };
  PageSpan block = block_of(page, roomy_block);
  if (is_roomy()) {
    if (fault.zeros.pages() > u64{cap_pages()} * caps_per_sparse_mapping && others_used_in(block) == 0)
      return wanted;
    if (fault.zeros.pages() >= widest_fill) table_.expect_neighbours(page);
  } else {
    block = block_of(page, dense_block);
    if (others_used_in(block) < used_in_dense_block || batch() < dense_block) return wanted;
  }
  return {std::min(wanted.first, block.first), std::max(wanted.end, block.end)};
}

u64 Pager::used_run(PageNumber from, i64 step, const PageSpan& bounds, u64 most) {
  u64 count = 0;
  for (PageNumber page = from + step;
       count < most && bounds.contains(page) && state_of(page) != PageState::empty; page += step)
    ++count;
  return count;
}

}  // namespace farseal::dilos
