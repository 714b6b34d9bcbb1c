#include "linux/run/job_host.h"

#include "base/posix/error.h"

namespace farseal::run {
namespace {

using dilos::Victim;

bool is_zeros(const u8* page) { return page[0] == 0 && std::memcmp(page, page + 1, page_bytes - 1) == 0; }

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

void JobHost::let_go(dilos::PageNumber page) {
  if (--held_[page] == 0) held_.erase(page);
}

bool JobHost::take_accessed(dilos::PageNumber page) {
  const Space& space = space_of(page);
  return !space.can_evict() || space.is_being_removed(page) || (!held_.empty() && held_.contains(page));
}

void JobHost::install(dilos::PageNumber page, dilos::Frame frame, bool writing) {
  Space& space = space_of(page);
  space.install({page, page + 1}, frame.data, writing);
  ++space.resident_pages;
  release_frame(frame);
}

void JobHost::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  frames_.install_in_runs(arrivals, [this](const dilos::Arrival& first, size_t count) {
    Space& space = space_of(first.page);
    space.install({first.page, first.page + count}, first.frame.data, false);
    space.resident_pages += count;
  });
}

void JobHost::detach(std::span<Victim> victims) {
  for (Victim& victim : victims) {
    if (victim.dirty) victim.contents = take_frame();
  }
  for (auto first = victims.begin(), end = first; first != victims.end(); first = end) {
    Space& space = space_of(first->page);
    end = std::find_if(first, victims.end(),
                       [&](const Victim& next) { return next.page >= space.whole().end; });
    space.evict({first, end});
  }
  for (Victim& victim : victims) {
    if (victim.fate != Victim::Fate::kept) --space_of(victim.page).resident_pages;
    if (!victim.dirty) continue;
    // Untouched memory is mapped in batches, and some of it is never used.
    if (victim.fate == Victim::Fate::evicted && is_zeros(victim.contents.data))
      victim.fate = Victim::Fate::zeros;
    if (victim.fate != Victim::Fate::evicted) release_frame(victim.contents);
  }
}

}  // namespace farseal::run
