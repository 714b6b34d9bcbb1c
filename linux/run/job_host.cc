#include "linux/run/job_host.h"

#include "base/posix/error.h"
#include "linux/page_tags.h"

namespace farseal::run {
namespace {

using dilos::Victim;

// About as long as a batch takes to evict.
constexpr u64 most_waits_for_reclaim = 1000;

}  // namespace

Space& JobHost::add_space() {
  if (free_numbers_.empty()) {
    if (spaces_.size() == u64{1} << dilos::space_number_bits)
      posix::fail("a job can have at most ", spaces_.size(), " processes");
    free_numbers_.push_back(spaces_.size());
    spaces_.emplace_back();
  }
  const u64 number = free_numbers_.back();
  free_numbers_.pop_back();
  return *(spaces_[number] = std::make_unique<Space>(kernel_, number));
}

void JobHost::remove_space(Space& space) {
  free_numbers_.push_back(space.number());
  spaces_[free_numbers_.back()].reset();
}

Space* JobHost::find_by_agent(pid_t pid) {
  const auto found =
      std::ranges::find_if(spaces_, [=](const auto& each) { return each && each->agent_pid() == pid; });
  return found != spaces_.end() ? found->get() : nullptr;
}

void JobHost::hold(dilos::PageNumber page) {
  const std::lock_guard lock(held_mutex_);
  ++held_[page];
  holds_any_ = true;
}

void JobHost::let_go(dilos::PageNumber page) {
  const std::lock_guard lock(held_mutex_);
  if (--held_[page] == 0) held_.erase(page);
  holds_any_ = !held_.empty();
}

bool JobHost::tag_pages(dilos::PageNumber first, const secure::PageMac& mac, std::span<secure::Block> tags) {
  const Space& space = space_of(first);
  return !space.hears_removals() && linux_host::tag_pages_in(space.memory(), first, mac, tags);
}

bool JobHost::must_stay(dilos::PageNumber page) {
  const Space& space = space_of(page);
  if (!space.can_evict() || space.is_being_removed(page) || changing.contains(page)) return true;
  if (!holds_any_) return false;
  const std::lock_guard lock(held_mutex_);
  return held_.contains(page);
}

bool JobHost::reclaims_here() {
  if (is_supervisor()) return true;
  supervisors_bell_.ring();
  return false;
}

bool JobHost::passes_on(std::span<const Victim> victims) {
  if (writers == nullptr || std::ranges::none_of(victims, &Victim::dirty)) return false;
  writers->wake();
  return true;
}

bool JobHost::waits_for_reclaim(u64 turns) {
  if (is_supervisor() || !is_reclaiming || turns == most_waits_for_reclaim) return false;
  sched_yield();
  return true;
}

void JobHost::install(dilos::PageNumber page, dilos::Frame frame, bool writable) {
  space_of(page).install({page, page + 1}, frame.data, writable);
  release_frame(frame);
}

void JobHost::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  frames_.install_in_runs(arrivals, [this](const dilos::Arrival& first, size_t count) {
    space_of(first.page).install({first.page, first.page + count}, first.frame.data, first.writable);
  });
}

void JobHost::detach(std::span<Victim> victims, size_t share) {
  for (Victim& victim : victims) {
    if (victim.dirty) victim.contents = take_frame(share);
  }
  for (auto first = victims.begin(), end = first; first != victims.end(); first = end) {
    Space& space = space_of(first->page);
    end = std::find_if(first, victims.end(),
                       [&](const Victim& next) { return next.page >= space.whole().end; });
    space.evict({first, end});
  }
  for (Victim& victim : victims) {
    if (victim.fate != Victim::Fate::kept) ++space_of(victim.page).evicted_pages;
    if (!victim.dirty) continue;
    // Allocators clear much of what they hand out.
    if (victim.fate == Victim::Fate::evicted && dilos::is_zeros(victim.contents.data))
      victim.fate = Victim::Fate::zeros;
    if (victim.fate == Victim::Fate::zeros) space_of(victim.page).mapped_zeros.add(victim.page);
    if (victim.fate != Victim::Fate::evicted) release_frame(victim.contents);
  }
}

}  // namespace farseal::run
