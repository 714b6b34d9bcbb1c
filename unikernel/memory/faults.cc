#include "unikernel/memory/faults.h"

#include "unikernel/machine/shootdown.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/file_pages.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/process/scheduling.h"

namespace farseal::kernel {
namespace {

// Trades the kernel lock, if this core has it, for a share of the mappings' lock.
class [[nodiscard]] InFault {
 public:
  InFault() : was_locked_(kernel_lock.is_mine()) {
    share_mappings();
    if (was_locked_) kernel_lock.unlock();
  }
  ~InFault() {
    release_mappings();
    if (was_locked_) kernel_lock.lock();
  }

 private:
  bool was_locked_;
};

// The mappings may have changed when this returns.
void wait_for_page(dilos::PageNumber page, bool writing) {
  Thread& thread = current_thread();
  dilos::Fault fault{.page = page, .writing = writing, .thread = thread.id, .may_prefetch = true};
  scheduler().handle_fault(fault, true);
  thread.has_fetched |= fault.fetched;
  if (std::exchange(thread.lost_its_page, false)) renew_time_slice();
}

// A page of a private mapping is the file's until it is written.
bool shows_its_file(const Region& region, u64 address) {
  return region.file != nullptr &&
         (region.shared || pager().state_of(address / page_bytes) == dilos::PageState::empty);
}

void map_copy(const ChangingMappings& changing, u64 address, const u8* original, int protection) {
  if (entry_for(address).take().has(Mapping::present)) flush_everywhere(address, address + page_bytes);
  entry_for(address).set(adopt_copy(changing, address / page_bytes, original, protection));
}

// Does nothing if another thread has got there first.
void copy_on_write(u64 address) {
  const ChangingMappings changing;
  const Region* region = regions().find(address);
  if (region == nullptr || !shows_its_file(*region, address)) return;
  FilePages& file = *region->file;
  const u64 offset = address - region->file_origin;
  if (offset >= file.size()) return;
  const u8* original = file.image_page(offset);
  if (region->shared) return original != nullptr ? file.copy_up(offset) : void();

  make_room_for_a_copy(changing);
  if (original == nullptr) original = file_page_entry(file.page_at(offset)).touch(false);
  if (original != nullptr) map_copy(changing, address, original, region->protection);
}

bool is_alike(const Region& one, const Region& other) {
  return one.file == other.file && one.file_origin == other.file_origin &&
         one.protection == other.protection && one.shared == other.shared;
}

// A source's pages come and go under the kernel lock. Nothing if the address has none.
std::optional<Verdict> borrow_from_source(u64 address, int access) {
  const Region* region = regions().find(address);
  if (region == nullptr || !shows_its_file(*region, address) || region->file->source() == nullptr)
    return std::nullopt;
  if (!Mapping::permits(region->protection, access)) return Verdict::forbidden;
  const Region before = *region;
  const Ref<Counted> kept = &before.file->owner();
  const u64 offset = address - before.file_origin;
  const bool exists = before.file->source()->load(offset, access == PROT_WRITE && before.shared);
  region = regions().find(address);
  if (region == nullptr || !is_alike(*region, before) || !shows_its_file(*region, address))
    return Verdict::retry;
  if (!exists) return Verdict::beyond_file;

  const bool writing = access == PROT_WRITE;
  const u8* frame = before.file->source()->frame(offset, writing && before.shared);
  if (frame != nullptr && writing && !before.shared) {
    const ChangingMappings changing;
    make_room_for_a_copy(changing);
    map_copy(changing, address, frame, before.protection);
  } else if (frame != nullptr) {
    const int protection = writing ? before.protection : (before.protection & ~PROT_WRITE) | PROT_READ;
    entry_for(address).set(
        Mapping::of(frame, protection, Mapping::borrowed | Mapping::accessed | Mapping::dirty));
  }
  return Verdict::retry;
}

// Nothing if the page needs a copy first, or is a source's.
std::optional<Verdict> resolve(u64 address, int access) {
  const InFault in_fault;
  const bool writing = access == PROT_WRITE;
  const Region* region = regions().find(address);
  if (region == nullptr) return Verdict::unmapped;
  if (!Mapping::permits(region->protection, access)) return Verdict::forbidden;
  if (!shows_its_file(*region, address)) {
    wait_for_page(address / page_bytes, writing);
    return Verdict::retry;
  }

  FilePages& file = *region->file;
  const u64 offset = address - region->file_origin;
  if (file.source() != nullptr) return std::nullopt;
  if (offset >= file.size()) return Verdict::beyond_file;
  const bool in_place = writing && region->shared && file.image_page(offset) == nullptr;
  if (file.lend(offset, address,
                in_place ? region->protection : (region->protection & ~PROT_WRITE) | PROT_READ))
    return writing && !in_place ? std::nullopt : std::optional(Verdict::retry);
  wait_for_page(file.page_at(offset), in_place);
  return Verdict::retry;
}

}  // namespace

Verdict fault_in(u64 address, int access) {
  address = round_down(address, page_bytes);
  if (const std::optional<Verdict> verdict = resolve(address, access))
    return *verdict == Verdict::unmapped && grow_down_to(address) ? Verdict::retry : *verdict;
  const KernelLocked locked;
  if (const std::optional<Verdict> verdict = borrow_from_source(address, access)) return *verdict;
  if (access == PROT_WRITE) copy_on_write(address);
  return Verdict::retry;
}

void fetch_file_page(dilos::PageNumber page, bool writing) {
  const InFault in_fault;
  wait_for_page(page, writing);
}

void make_room_for_a_copy(const ChangingMappings& /*changing*/) {
  for (u64 turns = 0; pager().free_pages() == 0; ++turns) {
    pager().tidy();
    kernel_platform().relax(turns);
  }
}

Mapping adopt_copy(const ChangingMappings& changing, dilos::PageNumber page, const u8* contents,
                   int protection) {
  pager().adopt(changing, page, 1);
  auto* frame = static_cast<u8*>(__builtin_memcpy(take_frame(), contents, page_bytes));
  return Mapping::of(frame, protection, Mapping::accessed | Mapping::dirty);
}

}  // namespace farseal::kernel
