#include "unikernel/memory/file_pages.h"

#include "unikernel/hosted/fibers.h"
#include "unikernel/machine/shootdown.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/faults.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

using dilos::PageNumber;

// A page's number is its tier, its file's slot, and its index in so many bits. It takes the first tier that
// has room for the index, so that small files share the leaves of the pager's tables.
constexpr std::array<unsigned, 4> tier_index_bits{3, 9, 18, 28};
constexpr unsigned slot_bits = 20;
constexpr unsigned tier_shift = 48;
static_assert(FilePages::largest_bytes == page_bytes << tier_index_bits.back());

struct Slot {
  FilePages* file;
  u64 next_free;
};

constinit Late<SparseArray<PageTableEntry, tier_shift + 3>> entries;
constinit Late<SparseArray<Slot, slot_bits>> slots;
u32 highest_slot;
u32 first_free_slot;

constinit SpinLock lending;  // between faults and eviction, which only share the mappings' lock
u64 views_generation;

PageNumber number_in(size_t tier, u32 slot, u64 index) {
  return ((tier + 1) << tier_shift) + (u64{slot} << tier_index_bits[tier]) + index;
}

// The file, and the offset in it.
std::pair<FilePages*, u64> place_of(PageNumber page) {
  const unsigned index_bits = tier_index_bits[(page >> tier_shift) - 1];
  return {(*slots)[(page >> index_bits) % (1 << slot_bits)].file, page % (u64{1} << index_bits) * page_bytes};
}

template <typename Visit>
void for_each_borrower_of(PageNumber page, Visit visit) {
  const auto [file, offset] = place_of(page);
  file->for_each_borrower(offset, visit);
}

u32 take_slot(FilePages& file) {
  if (first_free_slot == 0 && highest_slot + 1 == 1 << slot_bits) return 0;
  const u32 slot = first_free_slot != 0 ? first_free_slot : ++highest_slot;
  first_free_slot = std::exchange((*slots)[slot], {&file, 0}).next_free;
  return slot;
}

}  // namespace

// Each file's mappings make a list, which is rebuilt when it is next needed after any of them has changed.
void FilePages::link_views() {
  if (std::exchange(views_generation, regions().generation()) == regions().generation()) return;
  for (const Region& region : regions().all()) {
    if (region.file != nullptr) region.file->first_view_ = nullptr;
  }
  for (const Region& region : regions().all()) {
    if (region.file != nullptr) region.next_view = std::exchange(region.file->first_view_, &region);
  }
}

template <typename Visit>
void FilePages::for_each_borrower(u64 offset, Visit visit) {
  if (mapped_bytes_ == 0) return;
  link_views();
  for (const Region* view = first_view_; view != nullptr; view = view->next_view) {
    const u64 address = view->file_origin + offset;
    PageTableEntry* entry = address >= view->start && address < view->end ? look_up(address).entry : nullptr;
    if (entry != nullptr && entry->get().has(Mapping::borrowed)) visit(*entry);
  }
}

bool FilePages::is_locked(u64 offset) const {
  if (mapped_bytes_ == 0) return false;
  link_views();
  for (const Region* view = first_view_; view != nullptr; view = view->next_view) {
    const u64 address = view->file_origin + offset;
    if (!view->is_locked() || address < view->start || address >= view->end) continue;
    // A private mapping that has its own copy no longer needs the file's page.
    if (view->shared || pager().state_of(address / page_bytes) == dilos::PageState::empty) return true;
  }
  return false;
}

FilePages::FilePages(Counted& owner, std::span<const u8> image)
    : owner_(owner), image_(image), size_(image.size()), slot_(take_slot(*this)) {}

FilePages::~FilePages() {
  if (!is_usable()) return;
  if (may_be_far_) discard_from(0);
  (*slots)[slot_] = {nullptr, std::exchange(first_free_slot, slot_)};
}

std::span<const u8> FilePages::untouched_image() const {
  return was_written() ? std::span<const u8>() : image_;
}

PageNumber FilePages::page_at(u64 offset) const {
  size_t tier = 0;
  while (offset / page_bytes >> tier_index_bits[tier] != 0) ++tier;
  return number_in(tier, slot_, offset / page_bytes);
}

const u8* FilePages::image_page(u64 offset) const {
  offset = round_down(offset, page_bytes);
  const bool replaced = may_be_far_ && pager().state_of(page_at(offset)) != dilos::PageState::empty;
  return offset < image_.size() && !replaced ? &image_[offset] : nullptr;
}

size_t FilePages::read(u64 offset, std::span<u8> bytes) {
  if (source_ != nullptr) return source_->read(offset, bytes);
  size_t done = 0;
  while (done < bytes.size() && offset < size_) {
    const size_t piece = std::min({bytes.size() - done, size_ - offset, page_bytes - offset % page_bytes});
    const PageNumber page = page_at(offset);
    const u8* frame = image_page(offset);
    if (frame == nullptr && pager().state_of(page) != dilos::PageState::empty) {
      frame = file_page_entry(page).touch(false);
      if (frame == nullptr) {
        fetch_file_page(page, false);
        continue;
      }
    }
    if (frame != nullptr) {
      __builtin_memcpy(&bytes[done], frame + offset % page_bytes, piece);
    } else {
      __builtin_memset(&bytes[done], 0, piece);
    }
    done += piece;
    offset += piece;
  }
  return done;
}

void FilePages::write(u64 offset, std::span<const u8> bytes) {
  may_be_far_ = true;
  while (!bytes.empty()) {
    run_fibers_now_and_then();
    if (image_page(offset) != nullptr) copy_up(offset);
    u8* frame = file_page_entry(page_at(offset)).touch(true);
    if (frame == nullptr) {
      fetch_file_page(page_at(offset), true);
      continue;
    }
    const size_t piece = std::min(bytes.size(), page_bytes - offset % page_bytes);
    __builtin_memcpy(frame + offset % page_bytes, bytes.data(), piece);
    bytes = bytes.subspan(piece);
    offset += piece;
    size_ = std::max(size_, offset);
  }
}

void FilePages::write_zeros(u64 start, u64 end) {
  static constexpr std::array<u8, page_bytes> zeros{};
  for (; start < end; start += page_bytes)
    write(start, std::span(zeros).first(std::min(end - start, page_bytes)));
}

void FilePages::clear(u64 start, u64 end) {
  end = std::min(end, size_);
  if (start >= end) return;
  // An empty page would show the image's bytes again.
  const u64 first = std::min(end, round_up(std::max(start, image_.size()), page_bytes));
  const u64 last = std::max(first, round_down(end, page_bytes));
  write_zeros(start, first);
  write_zeros(last, end);
  const ChangingMappings changing;
  for (const Region& view : mapped_bytes_ != 0 ? regions().all() : std::span<const Region>()) {
    const u64 from = std::max(first, view.start - view.file_origin);
    const u64 to = std::min(last, view.end - view.file_origin);
    if (view.file != this || from >= to) continue;
    for_each_mapped(view.file_origin + from, view.file_origin + to,
                    [](u64 /*address*/, PageTableEntry& entry) {
                      if (entry.get().has(Mapping::borrowed)) entry.set({});
                    });
    flush_everywhere(view.file_origin + from, view.file_origin + to);
  }
  if (first < last) discard_pages(first, last);
}

// The pager's search cannot stop early, so it is given ranges that double.
u64 FilePages::find_data(u64 offset) const {
  if (offset < round_up(image_.size(), page_bytes)) return offset;
  for (u64 start = round_down(offset, page_bytes), pages = 1; start < size_; pages *= 2) {
    const PageNumber first = page_at(start);
    const u64 count =
        std::min(pages, (u64{1} << tier_index_bits[(first >> tier_shift) - 1]) - start / page_bytes);
    u64 empty = count;
    pager().for_each_used(first, count, [&](PageNumber page, dilos::PageState /*state*/) {
      empty = std::min(empty, page - first);
    });
    start += empty * page_bytes;
    if (empty < count) return std::clamp(start, offset, size_);
  }
  return size_;
}

u64 FilePages::find_hole(u64 offset) const {
  u64 start = std::max(round_down(offset, page_bytes), round_up(image_.size(), page_bytes));
  for (; start < size_ && pager().state_of(page_at(start)) != dilos::PageState::empty; start += page_bytes)
    run_fibers_now_and_then();
  return std::clamp(start, offset, size_);
}

void FilePages::resize(u64 bytes) {
  if (bytes < size_) {
    const u64 end = round_up(bytes, page_bytes);
    may_be_far_ = true;
    write_zeros(bytes, end);
    const ChangingMappings changing;
    discard_from(end);
    image_ = image_.first(std::min(image_.size(), end));
    size_ = bytes;
  }
  size_ = bytes;
}

void FilePages::discard_from(u64 offset) {
  const ChangingMappings changing;
  for (const Region& view : mapped_bytes_ != 0 ? regions().all() : std::span<const Region>()) {
    const u64 first_offset = view.start - view.file_origin;
    if (view.file == this && offset < view.end - view.file_origin)
      discard_range(view.file_origin + std::max(offset, first_offset), view.end);
  }
  if (source_ == nullptr) discard_pages(offset, largest_bytes);
}

void FilePages::discard_pages(u64 start, u64 end) const {
  for (size_t tier = 0; tier < tier_index_bits.size(); ++tier) {
    const u64 last = std::min(end / page_bytes, u64{1} << tier_index_bits[tier]);
    const u64 first = start / page_bytes;
    if (first < last) pager().discard(number_in(tier, slot_, first), last - first);
  }
}

bool FilePages::take_back(const ChangingMappings& /*changing*/, u64 offset) {
  bool borrowed = false;
  for_each_borrower(offset, [&](PageTableEntry& entry) { borrowed |= entry.take().has(Mapping::present); });
  return borrowed;
}

void FilePages::count_mapped(i64 bytes) {
  if (mapped_bytes_ == 0) owner_.retain();
  mapped_bytes_ += bytes;
  if (bytes < 0 && source_ != nullptr) source_->note_unmapped();
  if (mapped_bytes_ == 0) owner_.release();
}

void FilePages::copy_up(u64 offset) {
  const ChangingMappings changing;
  offset = round_down(offset, page_bytes);
  may_be_far_ = true;
  make_room_for_a_copy(changing);
  if (take_back(changing, offset)) flush_everywhere(0, program_end);
  file_page_entry(page_at(offset)).set(adopt_copy(changing, page_at(offset), &image_[offset], PROT_WRITE));
}

bool FilePages::lend(u64 offset, u64 address, int protection) {
  const u8* frame = image_page(offset);
  const Locked locked(lending);
  if (frame == nullptr) {
    may_be_far_ = true;
    // A borrower that can write counts as having written, so its own dirty bit never matters.
    u8* far_frame = file_page_entry(page_at(offset)).touch((protection & PROT_WRITE) != 0);
    if (far_frame == nullptr) return false;
    prepare_to_execute(far_frame, protection);
    frame = far_frame;
  }
  entry_for(address).set(
      Mapping::of(frame, protection, Mapping::borrowed | Mapping::accessed | Mapping::dirty));
  return true;
}

void start_file_pages() {
  entries.construct(kernel_platform());
  slots.construct(kernel_platform());
}

PageTableEntry& file_page_entry(PageNumber page) { return (*entries)[page]; }

bool is_file_page_locked(PageNumber page) {
  const Locked locked(lending);
  const auto [file, offset] = place_of(page);
  return file->is_locked(offset);
}

bool take_file_page_accessed(PageNumber page) {
  const Locked locked(lending);
  bool accessed = file_page_entry(page).take_accessed();
  for_each_borrower_of(page, [&](PageTableEntry& entry) { accessed |= entry.take_accessed(); });
  return accessed;
}

Mapping unmap_file_page(PageNumber page) {
  const Locked locked(lending);
  for_each_borrower_of(page, [](PageTableEntry& entry) { entry.take(); });
  return file_page_entry(page).take();
}

}  // namespace farseal::kernel
