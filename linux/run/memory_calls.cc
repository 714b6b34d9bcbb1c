// The system calls that map, move and empty memory.
#include <linux/io_uring.h>
#include <sys/mman.h>

#include <climits>

#include "linux/run/proc.h"
#include "linux/run/supervisor.h"

namespace farseal::run {
namespace {

// Stacks are small and hot, and the others cannot be evicted.
bool is_far(u64 flags) {
  return (flags & MAP_TYPE) == MAP_PRIVATE && (flags & MAP_ANONYMOUS) != 0 &&
         (flags & (MAP_STACK | MAP_GROWSDOWN | MAP_HUGETLB)) == 0;
}

bool populates(u64 protection, u64 flags) {
  return (flags & (MAP_POPULATE | MAP_NONBLOCK)) == MAP_POPULATE &&
         (protection & (PROT_READ | PROT_WRITE)) != 0;
}

// Such advice is applied to all that is mapped, even if there are holes.
bool was_applied(i64 result) { return result == 0 || result == -ENOMEM; }

bool is_valid_range(u64 address, u64 bytes) {
  return address % page_bytes == 0 && bytes <= ~address - page_bytes;
}

// MADV_FREE may give zeros at any time, so it can give them now.
u32 at_once(u64 advice) { return static_cast<u32>(advice) == MADV_FREE ? MADV_DONTNEED : advice; }

bool names_own_memory(pid_t tid, const Space& space, int pidfd) {
  constexpr std::array selves{-10'000, -10'001, -20'000};  // PIDFD_SELF_THREAD, and its group's two numbers
  if (pidfd < 0) return std::ranges::find(selves, pidfd) != selves.end();
  const std::string named = proc_field(TheirDescriptor(tid, pidfd).info(), "Pid:");
  return !named.empty() && space.threads.contains(std::stoi(named));
}

}  // namespace

i64 Supervisor::complete(Call& call, const Range& changed, size_t argument, std::optional<u64> replacement) {
  const bool replaces = replacement && *replacement != call[argument];
  if (replaces) {
    Registers altered = call.registers;
    argument_of(altered, argument) = *replacement;
    call.tracee.set_registers(altered);
  }
  const bool touches_far = !call.space.far.within(changed).empty();
  if (touches_far) server_.set_changing(changed);
  try {
    call.tracee.resume_until_call();
    waiter_.await(call.tracee.tid, touches_far && call.space.hears_removals() ? collecting_ : serving_);
  } catch (const Gone&) {
    server_.set_changing({});
    throw;
  }
  server_.set_changing({});
  Registers after = call.tracee.registers();
  if (replaces) {
    argument_of(after, argument) = call[argument];
    call.tracee.set_registers(after);
  }
  return static_cast<i64>(after.rax);
}

bool Supervisor::would_harm_agent(Call& call, const Range& range) {
  if (!call.space.overlaps_agent(range)) return false;
  refuse(call, ENOMEM, "change to memory that it had not mapped, where Farseal's agent lives");
  return true;
}

void Supervisor::forget(Space& space, const Range& range) {
  for (const Range& part : space.far.within(range)) server_.discard(part);
  space.far.erase(range);
}

// A call can fail after it has unmapped its target, and mremap leaves the target alone under a hole in its
// source.
void Supervisor::forget_unwatched(Space& space, const Range& range, bool page_by_page) {
  for (const Range& part : space.far.within(range)) {
    const u64 step = page_by_page ? 1 : part.pages();
    for (dilos::PageNumber page = part.first; page < part.end; page += step) {
      if (!space.is_watched(page)) forget(space, {page, page + step});
    }
  }
}

void Supervisor::make_far(Space& space, const Range& range, bool is_writable) {
  space.watch(range);
  space.maybe_untouched.erase(range);
  if (is_writable) server_.fill_ahead(space, range);
}

void Supervisor::on_mmap(Call& call) {
  Space& space = call.space;
  const u64 flags = call[3];
  const bool replaces = (flags & MAP_FIXED) != 0 && (flags & MAP_FIXED_NOREPLACE) == 0;
  const Range replaced = replaces ? space.range_of(call[0], call[1]) : Range{};
  if (would_harm_agent(call, replaced)) return;
  if (call[5] == IORING_OFF_SQES && is_ring(call.tracee.tid, call[4]) && !allow_io_uring(call)) return;
  if (!is_far(flags) && space.far.within(replaced).empty()) return call.tracee.resume();
  if (leave_to_programs_handler(call, {replaced})) return;

  const i64 address = complete(call, replaced, 3, is_far(flags) ? flags & ~u64{MAP_POPULATE} : flags);
  if (address < 0) {
    forget_unwatched(space, replaced, false);
  } else {
    forget(space, replaced);
    Range mapped = space.range_of(address, call[1]);
    mapped.is_locked = (flags & MAP_LOCKED) != 0;
    if (is_far(flags) && mapped.is_locked) space.far.assign(mapped);
    if (is_far(flags) && !mapped.is_locked) make_far(space, mapped, (call[2] & PROT_WRITE) != 0);
    if (is_far(flags) && !mapped.is_locked && populates(call[2], flags)) space.mapped_zeros.add(mapped);
  }
  call.tracee.resume();
}

void Supervisor::on_munmap(Call& call) {
  const Range range = call.space.range_of(call[0], call[1]);
  const bool kernel_refuses = !is_valid_range(call[0], call[1]) || range.end == call.space.whole().end;
  if (kernel_refuses) return call.tracee.resume();
  if (would_harm_agent(call, range)) return;
  call.space.maybe_untouched.erase(range);
  if (call.space.far.within(range).empty()) return call.tracee.resume();
  if (leave_to_programs_handler(call, {range})) return;
  if (complete(call, range) == 0) forget(call.space, range);
  call.tracee.resume();
}

void Supervisor::on_mremap(Call& call) {
  Space& space = call.space;
  const Range from = space.range_of(call[0], call[1]);
  const Range replaced = (call[3] & MREMAP_FIXED) != 0 ? space.range_of(call[4], call[2]) : Range{};
  if (would_harm_agent(call, from) || would_harm_agent(call, replaced)) return;
  const bool is_far_source = !space.far.within(from).empty();
  bool moves_untouched = false;
  space.maybe_untouched.for_each(from, [&](dilos::PageNumber /*page*/) { moves_untouched = true; });
  space.has_lost_untouched |= moves_untouched && !is_far_source;
  if (!is_far_source && space.far.within(replaced).empty()) return call.tracee.resume();
  if (leave_to_programs_handler(call, {from, replaced}))
    return void(space.has_lost_untouched |= moves_untouched);
  // From Linux 6.17 this could move several mappings, and would fail at the first far one.
  const bool is_mixed = is_far_source && space.far.within(from).front().pages() != from.pages();
  if (is_mixed && replaced.pages() == from.pages()) return refuse(call, EFAULT, nullptr);
  // Nobody knows yet where the pages will go, and Linux installs none while it waits to report a move.
  const i64 address = complete(call, space.whole());
  if (address < 0 || !is_far_source) {
    forget_unwatched(space, replaced, !is_far_source);
    return call.tracee.resume();
  }

  const Range to = space.range_of(address, call[2]);
  const Range kept{from.first, from.first + std::min(from.pages(), to.pages())};
  forget(space, replaced);
  forget(space, {kept.end, from.end});
  for (Range part : space.far.within(kept)) {
    if (to.first != from.first) {
      server_.move(part, part.first - from.first + to.first);
      if ((call[3] & MREMAP_DONTUNMAP) == 0) forget(space, part);
    }
    part.end = part.end == from.end ? to.end : part.end - from.first + to.first;
    part.first = part.first - from.first + to.first;
    space.far.assign(part);
  }
  if ((call[3] & MREMAP_DONTUNMAP) != 0) make_far_where_unlocked(space, from);
  call.tracee.resume();
}

void Supervisor::on_brk(Call& call) {
  Space& space = call.space;
  if (call[0] == 0) return call.tracee.resume();
  const auto edge = [&](u64 address) { return space.range_of(0, address).end; };
  const Range shrunk{std::min(edge(call[0]), edge(space.heap_end)), edge(space.heap_end)};
  if (leave_to_programs_handler(call, {shrunk})) return void(space.heap_end = call[0]);
  const u64 end = complete(call, shrunk);
  const u64 before = std::exchange(space.heap_end, end);
  if (end < before) forget(space, {edge(end), edge(before)});
  if (end > before) make_far(space, {edge(before), edge(end)}, true);
  call.tracee.resume();
}

// Brings the pager up to date with advice that the kernel has taken, or has refused partway.
void Supervisor::follow_advice(Space& space, const Range& range, u32 advice, bool was_whole) {
  if (empties_memory(advice)) {
    dilos::PageNumber reached = range.first;
    for (const Range& part : space.far.paged_within(range)) {
      // Otherwise the kernel stopped at some mapping between ours, and asking again finds which.
      if (!was_whole && !was_applied(space.advise({reached, part.first}, advice))) break;
      server_.discard(part);
      reached = part.end;
    }
    space.note_emptied({range.first, reached});
    return;
  }
  for (Range part : space.far.within(range)) {
    if (!was_whole) space.advise(part, advice);  // so that we know where it holds
    if (advice == MADV_DONTFORK || advice == MADV_DOFORK) part.is_inherited = advice == MADV_DOFORK;
    if (advice == MADV_WIPEONFORK || advice == MADV_KEEPONFORK)
      part.is_wiped_in_child = advice == MADV_WIPEONFORK;
    space.far.assign(part);
  }
}

void Supervisor::on_madvise(Call& call) {
  Space& space = call.space;
  const Range range = space.range_of(call[0], call[1]);
  const u32 advice = at_once(call[2]);
  if (advice == advice_guard_install) return refuse(call, EINVAL, nullptr);
  if (!is_valid_range(call[0], call[1])) return call.tracee.resume();
  if (would_harm_agent(call, range)) return;
  if (!space.far.within(range).empty()) {
    if (empties_memory(advice) && leave_to_programs_handler(call, {range})) return;
    const i64 result = complete(call, empties_memory(advice) ? range : Range{}, 2, advice);
    follow_advice(space, range, advice, was_applied(result));
  } else if (empties_memory(advice)) {
    space.maybe_untouched.erase(range);
  }
  call.tracee.resume();
}

// The kernel takes this advice only from Linux 6.13, and only for the caller's own memory.
void Supervisor::on_process_madvise(Call& call) {
  Space& space = call.space;
  const u32 advice = at_once(call[3]);
  if (advice == advice_guard_install) return refuse(call, EINVAL, nullptr);
  if (!kernel_.can_drop_in_one_call || call[2] > IOV_MAX || static_cast<u32>(call[4]) != 0 ||
      !names_own_memory(call.tracee.tid, space, static_cast<int>(call[0])))
    return call.tracee.resume();

  // The kernel reads the list while no fault is served.
  std::vector<std::array<u64, 2>> list(call[2]);
  const u64 list_bytes = list.size() * sizeof(list[0]);
  if (!server_.read(space, call[1], list.data(), list_bytes)) return call.tracee.resume();
  std::vector<Range> ranges;
  for (const auto& [address, bytes] : list) {
    if (bytes > SSIZE_MAX) return call.tracee.resume();
    if (would_harm_agent(call, ranges.emplace_back(space.range_of(address, bytes)))) return;
  }
  if (empties_memory(advice) && leave_to_programs_handler(call, ranges)) return;
  for (u64 at = round_down(call[1], page_bytes); at < call[1] + list_bytes; at += page_bytes)
    hold(call.thread, at);
  const i64 result = complete(call, space.whole(), 3, advice);
  let_go(call.thread);

  constexpr u64 most_bytes = round_down(u64{INT_MAX}, page_bytes);  // at which the kernel cuts the list short
  u64 done = 0;
  for (const auto& [address, asked] : list) {
    const u64 bytes = std::min(asked, most_bytes - done);
    done += bytes;
    const bool has_failed = static_cast<i64>(done) > std::max<i64>(result, 0);
    if (is_valid_range(address, bytes) && (result >= 0 || result == -ENOMEM || result == -EINVAL))
      follow_advice(space, space.range_of(address, bytes), advice, !has_failed);
    if (has_failed) break;
  }
  call.tracee.resume();
}

}  // namespace farseal::run
