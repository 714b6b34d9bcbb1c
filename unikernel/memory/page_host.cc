#include "unikernel/memory/page_host.h"

#include "unikernel/machine/cores.h"
#include "unikernel/machine/shootdown.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"

namespace farseal::kernel {
namespace {

using dilos::PageNumber;

void map(PageNumber page, u8* frame, u64 flags) {
  if (is_file_page(page)) return file_page_entry(page).set(Mapping::of(frame, PROT_WRITE, flags));
  // Another thread may have unmapped the page while this one waited for it.
  const Region* region = regions().find(page * page_bytes);
  const int protection = region != nullptr ? region->protection : PROT_NONE;
  prepare_to_execute(frame, protection);
  entry_for(page * page_bytes).set(Mapping::of(frame, protection, flags));
}

Mapping unmap(PageNumber page) {
  return is_file_page(page) ? unmap_file_page(page) : entry_for(page * page_bytes).take();
}

}  // namespace

void PageHost::fit_to(u64 local_pages) {
  if (core_count() == 1 && cpu_is_emulated()) flush_schedule_.flush_seldom(local_pages);
}

dilos::Frame PageHost::take_frame(size_t /*share*/) { return for_rnic(kernel::take_frame()); }

void PageHost::release_frame(dilos::Frame frame) { kernel::release_frame(frame.data); }

// The page starts as accessed, so that it lasts until it has been used.
void PageHost::install(PageNumber page, dilos::Frame frame, bool writing) {
  map(page, frame.data, Mapping::accessed | (writing ? Mapping::dirty : 0));
}

void PageHost::install_prefetched(std::span<const dilos::Arrival> arrivals) {
  for (const dilos::Arrival& arrival : arrivals) map(arrival.page, arrival.frame.data, 0);
}

bool PageHost::take_accessed(PageNumber page) {
  if (is_file_page(page)) return take_file_page_accessed(page);
  PageTableEntry* entry = look_up(page * page_bytes).entry;
  return entry != nullptr && entry->take_accessed(flush_schedule_.stamp());
}

void PageHost::detach(std::span<dilos::Victim> victims, size_t /*share*/) {
  for (dilos::Victim& victim : victims) {
    const Mapping mapping = unmap(victim.page);
    victim.dirty |= mapping.has(Mapping::dirty);
    victim.contents = for_rnic(mapping.frame());
    flush_schedule_.note_eviction(mapping);
    if (is_file_page(victim.page)) flush_schedule_.require_flush();  // its borrowers' entries have no stamps
  }
  leaving_ = victims;
  if (flush_schedule_.take_flush()) shootdown_ = begin_shootdown();
}

bool PageHost::flushed() {
  if (!shootdown_is_done(shootdown_)) return false;
  for (const dilos::Victim& victim : std::exchange(leaving_, {})) {
    if (!victim.dirty) kernel::release_frame(victim.contents.data);
  }
  return true;
}

// Most of these have been revoked already, all together.
void PageHost::drop(std::span<const PageNumber> pages) {
  std::array<u8*, dilos::max_batch> frames{};
  bool reachable = false;
  for (size_t index = 0; index < pages.size(); ++index) {
    const Mapping mapping = unmap(pages[index]);
    frames[index] = mapping.frame();
    reachable |= mapping.has(Mapping::present) && !is_file_page(pages[index]);
  }
  if (reachable) flush_everywhere(0, program_end);
  for (u8* frame : std::span(frames).first(pages.size())) kernel::release_frame(frame);
}

}  // namespace farseal::kernel
