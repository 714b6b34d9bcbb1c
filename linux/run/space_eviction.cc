// Taking pages out of an address space.
//
// A clean page is write-protected, so it is simply dropped. A dirty one is moved to scratch, which the kernel
// does atomically and refuses while a device has the page. Where it cannot be moved, it is protected, tested
// for a pin, copied and dropped.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/posix/error.h"
#include "linux/run/filter.h"
#include "linux/run/space.h"

namespace farseal::run {
namespace {

using dilos::Victim;
using linux_host::HolderWait;
using linux_host::PinTest;
using Fate = Victim::Fate;

// Calls visit(index, range) for each run of neighbours.
template <typename Visit>
void for_each_run(const std::vector<Victim*>& victims, Visit visit) {
  for (size_t first = 0, count = 0; first < victims.size(); first += count) {
    const dilos::PageNumber page = victims[first]->page;
    for (count = 1; first + count < victims.size() && victims[first + count]->page == page + count;) ++count;
    visit(first, Range{page, page + count});
  }
}

std::vector<u64> addresses_of(const std::vector<Victim*>& victims) {
  std::vector<u64> addresses(victims.size());
  std::ranges::transform(victims, addresses.begin(), dilos::address_of, &Victim::page);
  return addresses;
}

void keep(std::vector<Victim*>& victims, const std::vector<size_t>& indices) {
  for (const size_t index : indices) victims[index]->fate = Fate::kept;
  std::erase_if(victims, [](const Victim* victim) { return victim->fate == Fate::kept; });
}

[[noreturn]] void fail_to_evict(const Victim& victim) {
  posix::fail("the far page at ", Hex{dilos::address_of(victim.page)},
              " was unmapped or dropped in a way that Farseal cannot follow");
}

}  // namespace

void Space::evict(std::span<Victim> victims) {
  try {
    if (!is_dead_) evict_by_agent(victims);
  } catch (const Agent::Dead&) {
    lose_agent(false);
  }
  for (Victim& victim : victims) {
    if (is_dead_) victim.fate = Fate::zeros;  // nobody is left to read it
  }
}

void Space::evict_by_agent(std::span<Victim> victims) {
  Victims dirty;
  Victims dropped;
  for (Victim& victim : victims) (victim.dirty ? dirty : dropped).push_back(&victim);
  if (hears_removals_) {
    const u64 area = Agent::scratch_bytes;
    drop_and_listen({range_of(scratch(), area), range_of(scratch() + area, area)});
    keep_reported(dirty);
    dropped = move_clean(dropped, dirty.size());
    if (!dirty.empty()) dirty = move_out(dirty, {});
  } else if (can_move() && !dirty.empty()) {
    agent_->add(SYS_madvise, {scratch(), 2 * Agent::scratch_bytes, MADV_DONTNEED, 0, 0, agents_mark});
    dirty = move_out(dirty, std::exchange(dropped, {}));
  }
  copy_out(dirty);
  dropped.insert(dropped.end(), dirty.begin(), dirty.end());
  if (!dropped.empty()) run_with_drop(dropped);
}

// Once MADV_FREE has been reported, the program may write to the page again. The pager has yet to hear of it,
// and will then discard what is remote.
bool Space::keep_if_reported(Victim& victim) const {
  if (is_reported(victim.page)) victim.fate = Fate::kept;
  return victim.fate == Fate::kept;
}

void Space::keep_reported(Victims& victims) const {
  std::erase_if(victims, [this](Victim* victim) { return keep_if_reported(*victim); });
}

// Runs the agent's batch, with these pages' drop added.
void Space::run_with_drop(const Victims& victims) {
  if (hears_removals_ && !victims.empty()) {
    std::vector<Range> pages;
    for (const Victim* victim : victims) pages.push_back({victim->page, victim->page + 1});
    if (!drop_and_listen(pages) && !is_dying_) fail_to_evict(*victims.front());
    return;
  }
  std::vector<iovec> runs;
  for_each_run(victims, [&](size_t /*index*/, const Range& run) {
    runs.push_back({reinterpret_cast<void*>(run.address()), run.bytes()});
  });
  const bool in_one_call = agents_handle_ != no_descriptor && !runs.empty();
  std::vector<size_t> calls;
  if (in_one_call) {
    const u64 list = agent_->place_bytes(runs.data(), runs.size() * sizeof(iovec));
    calls.push_back(
        agent_->add(SYS_process_madvise, {agents_handle_, list, runs.size(), MADV_DONTNEED, 0, agents_mark}));
  } else {
    for (const iovec& run : runs) {
      calls.push_back(agent_->add(
          SYS_madvise, {reinterpret_cast<u64>(run.iov_base), run.iov_len, MADV_DONTNEED, 0, 0, agents_mark}));
    }
  }
  agent_->run();
  const i64 expected = in_one_call ? static_cast<i64>(victims.size() * page_bytes) : 0;
  const auto failed = [&](size_t call) { return agent_->result(call) != expected; };
  if (std::ranges::any_of(calls, failed) && !is_dying_) fail_to_evict(*victims.front());
}

u64 Space::add_move(const Victim& first, size_t count, u64 destination) {
  const u64 request =
      agent_->place(MoveRequest{destination, dilos::address_of(first.page), count * page_bytes, 0, 0});
  agent_->add(SYS_ioctl, {agents_faults_, move_ioctl, request});
  return request;
}

// Where drops are reported, that costs less than a report for each. Returns those that have to be dropped.
Space::Victims Space::move_clean(const Victims& clean, size_t first_place) {
  Victims left;
  if (clean.empty()) return left;
  std::vector<std::pair<size_t, u64>> runs;
  for_each_run(clean, [&](size_t index, const Range& run) {
    runs.emplace_back(index,
                      add_move(*clean[index], run.pages(), scratch() + (first_place + index) * page_bytes));
  });
  agent_->run();
  for (const auto& [index, place] : runs) {
    const auto request = agent_->placed<MoveRequest>(place);
    for (u64 done = std::max<i64>(request.moved, 0); done < request.bytes; done += page_bytes)
      left.push_back(clean[index + done / page_bytes]);
  }
  return left;
}

// Drops the clean ones on the same trip. Returns those that have to be copied instead.
Space::Victims Space::move_out(const Victims& dirty, const Victims& clean) {
  struct Attempt {
    size_t index;
    u64 request = 0;
    u64 area = 0;
    bool is_unshared = false;
  };
  std::vector<u64> places(dirty.size());
  const auto place_of = [&](const Attempt& attempt) {
    return scratch() + attempt.area + attempt.index * page_bytes;
  };

  std::vector<Attempt> runs;
  for_each_run(dirty, [&](size_t index, const Range& run) {
    runs.push_back({index, add_move(*dirty[index], run.pages(), place_of({index}))});
  });
  run_with_drop(clean);
  std::vector<Attempt> left;
  for (const Attempt& run : runs) {
    const auto request = agent_->placed<MoveRequest>(run.request);
    for (u64 done = 0, index = run.index; done < request.bytes; done += page_bytes, ++index) {
      if (static_cast<i64>(done) < request.moved) {
        places[index] = place_of({index});
      } else {
        left.push_back({index});
      }
    }
  }

  Victims to_copy;
  while (!left.empty()) {
    if (hears_removals_) {  // a dirty page may be protected or removed, and the agent must not fault on it
      for (const Attempt& attempt : left) {
        if (attempt.is_unshared) protect({dirty[attempt.index]->page, dirty[attempt.index]->page + 1}, false);
      }
      std::erase_if(left, [&](const Attempt& attempt) { return keep_if_reported(*dirty[attempt.index]); });
    }
    for (Attempt& attempt : left) {
      const Victim& victim = *dirty[attempt.index];
      const Arguments unshare{dilos::address_of(victim.page), page_bytes, advice_populate_write};
      if (attempt.is_unshared) agent_->add(SYS_madvise, unshare);
      attempt.request = add_move(victim, 1, place_of(attempt));
    }
    agent_->run();
    std::erase_if(left, [&](Attempt& attempt) {
      const i64 moved = agent_->placed<MoveRequest>(attempt.request).moved;
      // Busy is a device's doing, or a fork's; invalid is a protection other than the scratch area's.
      if (moved == -EBUSY && !std::exchange(attempt.is_unshared, true)) return false;
      if (moved == -EINVAL && std::exchange(attempt.area, Agent::scratch_bytes) == 0) return false;
      if (moved > 0 || moved == -EEXIST) {  // a run may have gone further than it said
        places[attempt.index] = place_of(attempt);
      } else if (moved == -EINVAL || moved == -ENOENT) {
        to_copy.push_back(dirty[attempt.index]);
      } else {
        dirty[attempt.index]->fate = Fate::kept;
      }
      return true;
    });
  }
  read_moved_unless_held(dirty, places);
  return to_copy;
}

// A page that has not been moved has the place 0.
void Space::read_moved_unless_held(const Victims& dirty, std::span<u64> places) {
  if (!kernel_.pin_test.applies_to_moved_pages()) return read_moved(dirty, places);
  do {
    for (const size_t index : find_held(places)) {
      if (!put_back_if_held(places[index], dirty[index]->page)) continue;
      dirty[index]->fate = Fate::kept;
      places[index] = 0;
    }
  } while (!PinTest::runs_without_a_fault([&] { read_moved(dirty, places); }));
}

void Space::read_moved(const Victims& dirty, std::span<const u64> places) {
  std::vector<iovec> ours;
  std::vector<iovec> theirs;
  for (size_t index = 0; index < dirty.size(); ++index) {
    if (places[index] == 0) continue;
    if (hears_removals_) {  // after MADV_FREE the kernel may take the page, and we must not wait for it
      if (!read(places[index], dirty[index]->contents.data, page_bytes)) dirty[index]->fate = Fate::zeros;
      continue;
    }
    ours.push_back({dirty[index]->contents.data, page_bytes});
    if (index > 0 && places[index] == places[index - 1] + page_bytes) {
      theirs.back().iov_len += page_bytes;
    } else {
      theirs.push_back({reinterpret_cast<void*>(places[index]), page_bytes});
    }
  }
  const ssize_t got =
      process_vm_readv(agent_->pid(), ours.data(), ours.size(), theirs.data(), theirs.size(), 0);
  if (got != static_cast<ssize_t>(ours.size() * page_bytes)) throw Agent::Dead{};
}

// A write that races with this faults, and waits for the page to come back.
void Space::copy_out(Victims& dirty) {
  const bool tests = !dirty.empty() && kernel_.pin_test.applies_to_copied_pages();
  if (tests && kernel_.pin_test.protection_parts_page_from_holder())
    keep(dirty, find_held(addresses_of(dirty)));
  for_each_run(dirty, [&](size_t /*index*/, const Range& run) { protect(run, true); });
  // Before the test too, or a thread's fault could map a page that the test has passed over.
  read_in_place(dirty);
  if (!tests) return;
  do {
    keep_held(dirty);
  } while (!PinTest::runs_without_a_fault([&] { read_in_place(dirty); }));
}

void Space::read_in_place(Victims& dirty) {
  keep_reported(dirty);
  for (Victim* victim : dirty) {
    if (read(dilos::address_of(victim->page), victim->contents.data, page_bytes)) continue;
    if (!hears_removals_) advise({}, MADV_NORMAL);  // if the whole process has gone, this finds out
    if (!hears_removals_ && !is_dying_) fail_to_evict(*victim);
    victim->fate = Fate::zeros;
  }
}

// Nobody can newly hold a protected page for writing, so the others' bytes are final.
void Space::keep_held(Victims& dirty) {
  const std::vector<u64> addresses = addresses_of(dirty);
  std::vector<size_t> held = find_held(addresses);
  for (const HolderWait wait; !held.empty() && kernel_.pin_test.protection_parts_page_from_holder();) {
    if (!wait.goes_on()) posix::fail(HolderWait::cannot_unprotect(addresses[held.front()]));
    held = find_held(addresses);
  }
  for (const size_t index : held) protect({dirty[index]->page, dirty[index]->page + 1}, false);
  keep(dirty, held);
}

i64 Space::advise(const Range& range, u32 advice) {
  if (!agent_) {
    if (is_ending()) note_dying();
    return -ESRCH;
  }
  try {
    const size_t call = agent_->add(SYS_madvise, {range.address(), range.bytes(), advice, 0, 0, agents_mark});
    hears_removals_&& empties_memory(advice) ? run_agent_and_listen(false) : agent_->run();
    return agent_->result(call);
  } catch (const Agent::Dead&) {
    lose_agent(false);
    return -ESRCH;
  }
}

}  // namespace farseal::run
