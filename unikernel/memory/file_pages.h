// A file's bytes. They are in the image until they are written, and far from then on.
//
// The pager knows a file's pages by numbers above the program's. Each has an entry like a page table's, which
// no CPU sees. A mapping of the file borrows their frames, and loses each when the pager takes it.
#pragma once

#include "dilos/host.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/region_list.h"
#include "unikernel/support/ref.h"

namespace farseal::kernel {

// For a file whose pages are neither the image's nor the pager's. All of it needs the kernel lock.
class PageSource {
 public:
  // These two may sleep. The second tries to give the page a frame, and is false if the file has no such
  // page.
  virtual size_t read(u64 offset, std::span<u8> bytes) = 0;
  virtual bool load(u64 offset, bool writing) = 0;
  // Null if it has none. For `writing`, the caller has not slept since its load().
  virtual u8* frame(u64 offset, bool writing) = 0;
  virtual void note_unmapped() = 0;

 protected:
  ~PageSource() = default;
};

// It needs the kernel lock, except where a fault uses it.
class FilePages {
 public:
  static constexpr u64 largest_bytes = u64{1} << 40;

  // `image` starts on a page, and is padded with zeros to the end of one. Mappings keep `owner` alive.
  FilePages(Counted& owner, std::span<const u8> image);
  ~FilePages();
  FilePages(const FilePages&) = delete;
  FilePages& operator=(const FilePages&) = delete;

  // False if there are too many files.
  bool is_usable() const { return slot_ != 0; }
  Counted& owner() const { return owner_; }
  u64 size() const { return size_; }
  bool was_written() const { return may_be_far_ || size_ != image_.size(); }
  // The whole file, if it is still just as in the image.
  std::span<const u8> untouched_image() const;

  // These may wait for pages. The caller keeps writes and resizes from overlapping.
  size_t read(u64 offset, std::span<u8> bytes);
  void write(u64 offset, std::span<const u8> bytes);
  void resize(u64 bytes);
  // Makes zeros of whatever the file has in that range.
  void clear(u64 start, u64 end);
  // The first offset from this one on that is in such a page, or else the size.
  u64 find_data(u64 offset) const;
  u64 find_hole(u64 offset) const;
  // From that page on, even private mappings lose their copies.
  void discard_from(u64 offset);

  // With a source, only reading and mapping go through this class.
  void take_from(PageSource& source) { source_ = &source; }
  PageSource* source() const { return source_; }
  void set_size(u64 bytes) { size_ = bytes; }
  // Unmaps the page wherever it is borrowed. True if a TLB may still have it.
  bool take_back(const ChangingMappings& changing, u64 offset);

  bool is_mapped() const { return mapped_bytes_ != 0; }
  void count_mapped(i64 bytes);

  // For faults.
  dilos::PageNumber page_at(u64 offset) const;
  // Null unless the page is still the image's.
  const u8* image_page(u64 offset) const;
  // Gives the page a far copy of the image's.
  void copy_up(u64 offset);
  // Maps the page at `address`. False if the pager has yet to bring it in.
  bool lend(u64 offset, u64 address, int protection);
  // Calls visit(entry) for each mapping that has borrowed the page.
  template <typename Visit>
  void for_each_borrower(u64 offset, Visit visit);

  // Whether a mapping that mlock() holds shows that page.
  bool is_locked(u64 offset) const;

 private:
  static void link_views();
  void write_zeros(u64 start, u64 end);
  void discard_pages(u64 start, u64 end) const;

  Counted& owner_;
  PageSource* source_ = nullptr;
  std::span<const u8> image_;
  u64 size_;
  u32 slot_;
  bool may_be_far_ = false;
  u64 mapped_bytes_ = 0;
  const Region* first_view_ = nullptr;
};

constexpr bool is_file_page(dilos::PageNumber page) { return page >> dilos::page_number_bits != 0; }

void start_file_pages();
PageTableEntry& file_page_entry(dilos::PageNumber page);
bool is_file_page_locked(dilos::PageNumber page);
// Both include its borrowers.
bool take_file_page_accessed(dilos::PageNumber page);
Mapping unmap_file_page(dilos::PageNumber page);

}  // namespace farseal::kernel
