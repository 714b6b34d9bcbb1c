#include "linux/watcher.h"

#include "base/posix/error.h"
#include "linux/region_map.h"

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

std::optional<Userfault> open_if(bool wanted, Userfault::Delivery delivery) {
  return wanted ? std::optional<Userfault>(std::in_place, delivery) : std::optional<Userfault>();
}

bool detects(FaultMode mode, RawCalls raw_calls) {
  return mode == FaultMode::signal && raw_calls == RawCalls::stop_the_program;
}

int descriptor_of(const std::optional<Userfault>& userfault) {
  return userfault ? userfault->descriptor() : -1;
}

void require(i64 result) {
  if (result < 0) stop_program("register far memory with userfaultfd", result);
}

}  // namespace

posix::Mapping reserve_unlocked(size_t bytes) {
  posix::Mapping mapping = posix::Mapping::reserved(bytes);
  munlock(mapping.data(), mapping.size());
  madvise(mapping.data(), mapping.size(), MADV_NOHUGEPAGE);
  madvise(mapping.data(), mapping.size(), MADV_DONTDUMP);  // a dump would show absent pages as zeros
  return mapping;
}

Watcher::Watcher(FaultMode mode, RawCalls raw_calls)
    : mode_(mode),
      signalling_(open_if(mode != FaultMode::thread, detects(mode, raw_calls)
                                                         ? Userfault::Delivery::signal_and_changes
                                                         : Userfault::Delivery::signal)),
      messaging_(open_if(mode != FaultMode::signal, Userfault::Delivery::message)),
      keeper_({descriptor_of(signalling_), descriptor_of(messaging_)}),
      scratch_(reserve_unlocked(dilos::max_batch * page_bytes)) {
  if (messaging_) messages_.emplace(*messaging_, keeper_);
  if (detects(mode, raw_calls)) detector_.emplace(userfault());
  posix::checked(mprotect(scratch_.data(), scratch_.size(), PROT_READ | PROT_WRITE),
                 "map the pager's scratch pages");
  if (const i64 error = userfault().watch(scratch()))
    posix::fail("cannot register memory with userfaultfd: ", std::strerror(static_cast<int>(-error)));
}

Watcher::~Watcher() { unwatch(scratch()); }

void Watcher::unwatch(PageRange range) {
  if (const i64 error = userfault().unwatch(range); error != 0 && is_told_of_changes())
    stop_program("unmap far memory (did the program close Farseal's descriptors?)", error);
}

i64 Watcher::discard(PageRange range) {
  return detector_ ? detector_->discard(range)
                   : raw_syscall(SYS_madvise, range.start(), range.bytes(), MADV_DONTNEED);
}

void Watcher::let_change_finish() {
  if (messages() == nullptr || !messages()->read()) raw_syscall(SYS_sched_yield);
}

void Watcher::empty_scratch() {
  const bool would_wait = is_told_of_changes();
  if (would_wait) require(userfault().unwatch(scratch()));
  const auto empty = [this] {
    return raw_syscall(SYS_madvise, scratch_.data(), scratch_.size(), MADV_DONTNEED);
  };
  if (empty() < 0) {  // the program has called mlockall()
    raw_syscall(SYS_munlock, scratch_.data(), scratch_.size());
    if (const i64 error = empty()) stop_program("empty the pager's scratch pages", error);
  }
  if (would_wait) require(userfault().watch(scratch()));
}

void Watcher::drop_later(std::span<const iovec> runs) {
  const Locked locked(dropping_);
  std::ranges::copy(runs, drops_.begin());
  drop_count_ = runs.size();
}

void Watcher::finish_drops() {
  while (!dropping_.try_lock()) raw_syscall(SYS_sched_yield);
  if (drop_count_ != 0 && !signalling_->drop(std::span(drops_).first(std::exchange(drop_count_, 0))))
    stop_program(Text("Linux refused to drop a far page"));
  dropping_.unlock();
}

void Watcher::turn_to_messages() {
  finish_drops();
  const auto hand_over = [this](PageRange range) {
    require(signalling_->unwatch(range));
    require(messaging_->watch(range));
  };
  hand_over(scratch());
  for_each_far_range(all_pages, [&](const FarRange& far) {
    if (far.watcher != this) return;
    hand_over(far.pages);
    // The clean pages have lost their protection. The dirty ones pay for getting it too with one fault each.
    require(messaging_->set_writable(far.pages, false).error);
  });
  mode_ = FaultMode::thread;
}

}  // namespace farseal::linux_host
