#include "extensions/handoff/region.h"

#include "linux/fork/fork_handlers.h"

namespace farseal::handoff {

Region::Region(const launch::Options& options) : runtime_(options) {}

void Region::map(u64 bytes) { bytes_ = {static_cast<u8*>(runtime_.map(bytes)), bytes}; }

void Region::make_valid() {
  pager().forbid(nullptr, nullptr);
  state_ = State::valid;
}

// A local page may be mapped writable, so all are evicted.
void Region::make_read_only(const char* why) {
  pager().forbid(nullptr, why);
  if (std::exchange(state_, State::read_only) == State::valid) runtime_.evict_all();
}

void Region::make_invalid(const char* why) {
  linux_host::stop_following_forks(runtime_);
  pager().forbid(why, why);
  state_ = State::invalid;
  runtime_.evict_all();
  const linux_host::Runtime::Exclusive exclusive(runtime_);
  pager().discard(first_page(), page_count());
  pager().keys().start_epoch();  // wipes the last key that pages were sealed under
}

void Region::compact() {
  runtime_.evict_all();
  const auto extent_of = [](dilos::Slot slot) { return (slot - 1) / fabric::slots_per_extent; };
  std::vector<u32> used;
  u64 pages = 0;
  for_each_sealed([&](u64 /*page*/, dilos::Slot slot, secure::Epoch /*epoch*/) {
    if (extent_of(slot) >= used.size()) used.resize(extent_of(slot) + 1);
    ++used[extent_of(slot)];
    ++pages;
  });
  if (used.size() - std::ranges::count(used, 0) <= 2 * (pages / fabric::slots_per_extent + 2)) return;

  std::vector<u64> stragglers;
  for_each_sealed([&](u64 page, dilos::Slot slot, secure::Epoch /*epoch*/) {
    if (used[extent_of(slot)] <= fabric::slots_per_extent / 2) stragglers.push_back(page);
  });
  pager().freeze_slots();
  for (const u64 page : stragglers) {
    auto* first = reinterpret_cast<volatile u8*>(page * page_bytes);
    const u8 same = *first;
    pager().count_as_changed(page);
    *first = same;
  }
}

void Region::check_pages() {
  std::vector<u64> pages;
  for_each_sealed([&](u64 page, dilos::Slot /*slot*/, secure::Epoch /*epoch*/) { pages.push_back(page); });
  for (const u64 page : pages)
    [[maybe_unused]] const u8 first = *reinterpret_cast<volatile u8*>(page * page_bytes);
}

SlotMover& Region::mover() {
  linux_host::Attachment& attachment = runtime_.attachment();
  if (!mover_)
    mover_.emplace(runtime_.platform(), attachment.link(), attachment.block().options.number("timeout"));
  return *mover_;
}

}  // namespace farseal::handoff
