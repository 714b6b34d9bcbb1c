// The pager's side of the job's system calls: ranges that change, forks, and reaching into a process's
// memory.
#include <cstring>

#include "linux/run/fault_server.h"

namespace farseal::run {
namespace {

using dilos::PageNumber;
using dilos::PageState;

constexpr u64 largest_filled_mapping = 64;
constexpr u64 pages_for_newborn = 8;

}  // namespace

void FaultServer::fill_ahead(Space& space, const Range& range) {
  if (range.pages() > largest_filled_mapping || !pager_.is_roomy() || space.program_has_userfaultfd) return;
  pager_.adopt(paused_, range.first, range.pages());
  space.install_shared_zeros(range);
}

void FaultServer::stop_filling_ahead(Space& space) {
  if (space.program_has_userfaultfd) return;
  quiesce();
  space.program_has_userfaultfd = true;
  space.maybe_untouched = space.mapped_zeros;
  doubt_used_pages(space, space.whole());
  for (const Range& part : space.far.locked_within(space.whole())) space.maybe_untouched.add(part);
}

void FaultServer::doubt_used_pages(Space& space, const Range& range) {
  pager_.for_each_used(range.first, range.pages(),
                       [&](PageNumber page, PageState /*state*/) { space.maybe_untouched.add(page); });
}

void FaultServer::quiesce() {
  pause();
  pager_.settle();
  queue_.hand_over(queue_);
  if (workers_) workers_->hand_over(queue_);
  take_workers_unusual();
  for (Space* space : with_removals_) {
    while (space->has_reported_removals()) {
      for (const Range& range : space->take_removals()) follow_removal(*space, range);
    }
  }
}

void FaultServer::set_changing(const Range& range) {
  range.pages() != 0 ? quiesce() : pause();
  take_workers_unusual();
  host_.changing = range;
  // Each starts again, since what is unusual now need not be afterwards.
  for (const FaultRequest& request : std::exchange(range.pages() != 0 ? unusual_ : deferred_, {}))
    queue_.add(request);
}

void FaultServer::follow_removals() {
  if (std::ranges::any_of(with_removals_, &Space::has_reported_removals)) quiesce();
  std::erase_if(with_removals_, [](Space* space) { return !space->review_removals(); });
}

// See space_removals.cc.
void FaultServer::follow_removal(Space& space, const Range& range) {
  std::vector<PageNumber> sealed;
  pager_.for_each_sealed(paused_, range.first, range.pages(),
                         [&](PageNumber page, auto... /*where*/) { sealed.push_back(page); });
  for (const PageNumber page : sealed) {
    if (pager_.state_of(page) == PageState::remote) {
      pager_.discard(page, 1);
    } else {
      make_dirty(page);
    }
  }
  space.mapped_zeros.erase(range);
  if (space.program_has_userfaultfd) doubt_used_pages(space, range);  // nobody says which the kernel drops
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
  // The writers are never paused, and their look-ups pass through the table's nodes that this frees.
  if (writers_) pager_.settle();
  pager_.discard_with_tables(paused_, range.first, range.pages());
  Space& space = host_.space_of(range.first);
  space.mapped_zeros.erase(range);
  space.maybe_untouched.erase(range);
}

void FaultServer::move(const Range& from, PageNumber to) {
  pager_.renumber(paused_, from.first, to, from.pages());
  Space& space = host_.space_of(to);
  for (PageSet* pages : {&space.mapped_zeros, &space.maybe_untouched}) {
    pages->copy(*pages, from, to);
    pages->erase(from);
  }
}

void FaultServer::make_room_to_fork(const Space& parent) {
  quiesce();
  u64 resident = 0;
  pager_.for_each_used(parent.whole().first, parent.whole().pages(),
                       [&](PageNumber /*page*/, PageState state) { resident += is_resident(state) ? 1 : 0; });
  const auto needed = [&, before = parent.evicted_pages] {
    return resident - (parent.evicted_pages - before) + pages_for_newborn;
  };
  for (u64 turns = 0; pager_.free_pages() < needed(); ++turns) {
    pager_.make_room(needed());
    check_progress(turns);
  }
  quiesce();
}

void FaultServer::copy_to_child(const Space& parent, Space& child) {
  child.program_has_userfaultfd = parent.program_has_userfaultfd;
  child.has_lost_untouched = parent.has_lost_untouched;
  child.maybe_untouched.copy(parent.maybe_untouched, parent.whole(), child.whole().first);
  for (Range range : parent.far.within(parent.whole())) {
    if (!range.is_inherited) continue;
    const PageNumber from = range.first;
    range.first += child.whole().first - parent.whole().first;
    range.end += child.whole().first - parent.whole().first;
    child.far.assign(range);
    if (range.is_wiped_in_child) continue;
    pager_.duplicate(paused_, from, range.first, range.pages());
    child.mapped_zeros.copy(parent.mapped_zeros, {from, from + range.pages()}, range.first);
  }
}

void FaultServer::bring_in(PageNumber page, bool writing) {
  if (is_empty(page)) host_.space_of(page).mapped_zeros.add(page);  // it may leave again as a clean page
  dilos::Fault fault{.page = page, .writing = writing, .may_prefetch = !writing};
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
    if (is_empty(page)) {
      if (space.mapped_zeros.contains(page)) space.install_shared_zeros({page, page + 1});
      continue;
    }
    hold(page);
    pager_.discard(page, 1);
    host_.let_go(page);
  }
  space.mapped_zeros.erase(range);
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
        pager_.make_room(pages_for_newborn);
        check_progress(turns);
      }
      pager_.adopt(paused_, page, 1);
    }
  }
}

}  // namespace farseal::run
