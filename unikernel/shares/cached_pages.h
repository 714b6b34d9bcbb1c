// The guest's copies of the pages of a shared file that the program has mapped.
//
// All files' copies come from one pool of a fixed size, outside the pager. They never go far: the oldest are
// dropped, once any stores to them have been written to the host. read() and write() keep no copies.
#pragma once

#include "unikernel/files/regular_file.h"
#include "unikernel/shares/host_inode.h"
#include "unikernel/shares/page_pool.h"

namespace farseal::kernel {

// Most methods sleep. Those that return i64 give 0 or -errno, and after an error the pages are still dirty.
class CachedPages final : public PageSource {
 public:
  static constexpr u64 endless = ~u64{0};

  explicit CachedPages(RegularFile& file) : file_(file) {}
  ~CachedPages();

  size_t read(u64 offset, std::span<u8> bytes) override;
  bool load(u64 offset, bool writing) override;
  u8* frame(u64 offset, bool writing) override;
  void note_unmapped() override;

  // For mmap(). The caller maps the region before it next sleeps.
  i64 prepare_mapping(HostHandle& opened, const Region& region, u64 offset, u64 bytes);
  // As the host has just told it. This one does not sleep.
  void note_size(u64 bytes);
  // Whether it is mapped shared, for writing.
  bool takes_stores() const { return takes_stores_; }

  i64 write_back(u64 start = 0, u64 end = endless);
  // For msync().
  i64 synchronise(u64 start, u64 end, int flags);
  // Makes way for a change on the host to that range, or to the file's size. It needs `using_pages`, which
  // the caller holds until the change has been made.
  i64 drop(u64 start, u64 end);
  // Finishes what note_size() and note_unmapped() could not do.
  void tidy();

  // These three have nobody to give an error to, and stop the kernel instead.
  static void write_back_all();
  // Covers the files that are mapped shared, and `also` if it is not null.
  static void drop_all_shared(const CachedPages* also);
  // For the program's end, when calls spin and other threads will never finish what they have begun.
  static void write_back_for_good();

  Turnstile using_pages;
  Link<CachedPages> link;

 private:
  static constexpr u64 longest_run = launch::ShareCall::data_bytes;

  template <typename Visit>
  void for_each_in(List<CachedPage>& list, u64 start, u64 end, Visit visit);
  template <typename Visit>
  static void for_each_file(Visit visit);
  static void make_room();
  // Starts the thread that writes stores every few seconds, once. False if the kernel's RAM is short.
  static bool start_writing_back();
  [[noreturn]] static void keep_writing_back(adios::Unithread& thread);

  CachedPage* find(u64 offset) const { return page_pool().find(*this, offset); }
  i64 find_reader();
  i64 fetch(u64 offset);
  void add(u64 offset, std::span<const u8> bytes);
  void remove(CachedPage& page);
  bool make_dirty(CachedPage& page);
  void make_clean(CachedPage& page);
  void take_back(u64 start, u64 end, bool only_dirty);
  i64 write_dirty(u64 start, u64 end);
  i64 write_run(u64 offset, u64 start, u64 end);
  void write_stores_before(u64 time_ns);
  i64 start_taking_stores();
  i64 drop_last();
  i64 evict(u64 start, u64 end);
  void stop_on(i64 error) const;

  static List<CachedPages> files;  // each from its first page on, until its end

  RegularFile& file_;
  Ref<HostHandle> reader_;
  Ref<HostHandle> writer_;
  Ref<HostHandle> mapper_;  // the program's, whose flock() lasts as long as its mapping
  List<CachedPage> clean_;
  List<CachedPage> dirty_;
  CachedPage* last_ = nullptr;  // the one in which the file ended
  bool is_mapped_shared_ = false;
  bool takes_stores_ = false;
  bool end_has_moved_ = false;
  bool was_unmapped_ = false;  // in part, since tidy()
};

// `visit` must not sleep. It may remove the page that it is given.
template <typename Visit>
void CachedPages::for_each_in(List<CachedPage>& list, u64 start, u64 end, Visit visit) {
  if ((end - start) / page_bytes >= list.size()) {
    for (CachedPage& page : list) {
      if (page.offset + page_bytes > start && page.offset < end) visit(page);
    }
    return;
  }
  for (u64 offset = round_down(start, page_bytes); offset < end; offset += page_bytes) {
    CachedPage* page = find(offset);
    if (page != nullptr && page->is_dirty() == (&list == &dirty_)) visit(*page);
  }
}

// `visit` may sleep.
template <typename Visit>
void CachedPages::for_each_file(Visit visit) {
  const auto owner_of = [](const CachedPages* pages) { return pages != nullptr ? &pages->file_ : nullptr; };
  for (Ref<RegularFile> file = owner_of(files.front()); file; file = owner_of(file->host->cache->link.next))
    visit(*file->host->cache);
}

}  // namespace farseal::kernel
