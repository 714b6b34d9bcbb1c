#include "unikernel/shares/cached_pages.h"

#include "unikernel/machine/shootdown.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr u64 shortest_fetch = 4 * page_bytes;
constexpr u64 longest_eviction = 64 * page_bytes;

Text describe_error(i64 error) {
  return error == -ENOSPC || error == -EDQUOT ? Text("the host's disk is full")
                                              : Text("the host gave error ", -error);
}

}  // namespace

constinit List<CachedPages> CachedPages::files;

CachedPages::~CachedPages() {
  while (!clean_.empty()) remove(*clean_.front());
  files.remove(*this);
}

void CachedPages::add(u64 offset, std::span<const u8> bytes) {
  CachedPage* page = page_pool().take(*this, offset);
  if (page == nullptr) return;
  page->bytes = bytes.size();
  __builtin_memcpy(page->frame, bytes.data(), bytes.size());
  __builtin_memset(page->frame + bytes.size(), 0, page_bytes - bytes.size());
  clean_.push_back(*page);
  if (bytes.size() < page_bytes) last_ = page;
  if (!link.is_listed) files.push_back(*this);
}

void CachedPages::remove(CachedPage& page) {
  if (last_ == &page) last_ = nullptr;
  clean_.remove(page);
  page_pool().release(page);
}

// Afterwards the program can reach those pages only by a fault, which waits for `using_pages`.
void CachedPages::take_back(u64 start, u64 end, bool only_dirty) {
  std::optional<ChangingMappings> changing;
  bool reachable = false;
  const auto take = [&](const CachedPage& page) {
    if (!changing) changing.emplace();
    reachable |= file_.pages.take_back(*changing, page.offset);
  };
  for_each_in(dirty_, start, end, take);
  if (!only_dirty) for_each_in(clean_, start, end, take);
  if (reachable) flush_everywhere(0, program_end);
}

i64 CachedPages::evict(u64 start, u64 end) {
  take_back(start, end, false);
  if (const i64 error = write_dirty(start, end)) return error;
  for_each_in(clean_, start, end, [&](CachedPage& page) { remove(page); });
  return 0;
}

i64 CachedPages::drop(u64 start, u64 end) {
  if (const i64 error = evict(start, end)) return error;
  return last_ != nullptr && end > last_->offset ? drop_last() : 0;
}

i64 CachedPages::drop_last() {
  return last_ != nullptr ? evict(last_->offset, last_->offset + page_bytes) : 0;
}

void CachedPages::stop_on(i64 error) const {
  if (error != 0)
    stop(Text("cannot write what the program stored in its mapping of ", file_.name.text(), ": ",
              describe_error(error)));
}

// Pages that came together leave together.
void CachedPages::make_room() {
  while (page_pool().room() <= longest_run / page_bytes && page_pool().oldest() != nullptr) {
    CachedPages& pages = *page_pool().oldest()->file;
    const u64 start = page_pool().oldest()->offset;
    const Ref<RegularFile> kept = &pages.file_;
    const Turn turn(pages.using_pages);
    u64 end = start + page_bytes;
    for (const CachedPage* page = pages.find(start); page != nullptr && end - start < longest_eviction;
         end += page_bytes) {
      page = page->by_age.next;
      if (page == nullptr || page->file != &pages || page->offset != end) break;
    }
    pages.stop_on(pages.evict(start, end));
  }
}

i64 CachedPages::find_reader() { return reader_ ? 0 : file_.host->open(O_RDONLY, reader_); }

// Returns how many bytes the file has from there on, up to the size of a fetch, or -errno.
i64 CachedPages::fetch(u64 offset) {
  if (const i64 error = last_ != nullptr && last_->offset < offset ? drop_last() : 0) return error;
  if (const i64 error = find_reader()) return error;
  const u64 most =
      offset >= page_bytes && find(offset - page_bytes) != nullptr ? longest_run : shortest_fetch;
  u64 wanted = page_bytes;
  while (wanted < most && find(offset + wanted) == nullptr) wanted += page_bytes;
  HostCall call;
  call->offset = offset;
  call->length = wanted;
  const i64 count = call.make(ShareOperation::read, *reader_);
  for (i64 done = 0; done < count; done += page_bytes)
    add(offset + done, call.data().subspan(done, std::min<size_t>(count - done, page_bytes)));
  return count;
}

bool CachedPages::load(u64 offset, bool writing) {
  if (writing && !takes_stores_ && start_taking_stores() != 0) return false;  // mprotect() has allowed them
  if (writing || find(offset) == nullptr) make_room();
  const Turn turn(using_pages);
  const i64 count = find(offset) != nullptr ? 1 : fetch(offset);
  if (count < 0)
    report(Text("cannot read a mapped page of ", file_.name.text(), ": ", describe_error(count)));
  return count > 0;
}

u8* CachedPages::frame(u64 offset, bool writing) {
  CachedPage* page = find(offset);
  return page != nullptr && (!writing || make_dirty(*page)) ? page->frame : nullptr;
}

size_t CachedPages::read(u64 offset, std::span<u8> bytes) {
  const Turn turn(using_pages);
  if (drop(offset, offset + bytes.size()) != 0 || find_reader() != 0) return 0;
  HostCall call;
  size_t done = 0;
  for (i64 count = 1; count > 0 && done < bytes.size(); done += count) {
    call->offset = offset + done;
    call->length = std::min(bytes.size() - done, longest_run);
    count = std::max<i64>(call.make(ShareOperation::read, *reader_), 0);
    __builtin_memcpy(&bytes[done], call.data().data(), count);
  }
  return done;
}

i64 CachedPages::start_taking_stores() {
  const i64 error = file_.host->locks.prepare_for_stores();
  if (error == -EAGAIN && !std::exchange(file_.was_refused, true)) {
    report(Text(file_.name.text(),
                " cannot be mapped for writing while another process has locks on it too: ",
                "the two would not see each other's stores"));
  }
  takes_stores_ |= error == 0;
  return error == -EAGAIN ? -EBUSY : error;
}

// The pages have descriptors of their own, since the program's would keep its flock() for as long as they
// last. Its own must do if the file's mode has come to allow less.
i64 CachedPages::prepare_mapping(HostHandle& opened, const Region& region, u64 offset, u64 bytes) {
  const bool may_store = region.shared && region.may_write;
  Ref<HostHandle> own = may_store ? writer_ : reader_;
  if (may_store && !start_writing_back()) return -ENOMEM;
  if (!own && file_.host->open(may_store ? O_RDWR : O_RDONLY, own) != 0) own = &opened;
  {
    const Turn turn(using_pages);
    if (const i64 error = drop(offset, offset + bytes)) return error;
  }
  if (const i64 error = may_store && (region.protection & PROT_WRITE) != 0 ? start_taking_stores() : 0)
    return error;
  if (!reader_) reader_ = own;
  if (!writer_ && may_store) writer_ = own;
  if (!mapper_ || !mapper_->was_locked) mapper_ = &opened;
  is_mapped_shared_ |= region.shared;
  file_.host->tidy_later();  // in case the mapping fails
  return 0;
}

void CachedPages::note_size(u64 bytes) {
  file_.pages.set_size(bytes);
  if (last_ == nullptr || last_->offset + last_->bytes == bytes) return;
  end_has_moved_ = true;
  file_.host->tidy_later();
}

void CachedPages::note_unmapped() {
  was_unmapped_ = true;
  file_.host->tidy_later();
}

void CachedPages::tidy() {
  if (std::exchange(end_has_moved_, false)) {
    const Turn turn(using_pages);
    stop_on(drop_last());
  }
  const bool was_unmapped = std::exchange(was_unmapped_, false);
  if (was_unmapped || !file_.pages.is_mapped()) mapper_ = nullptr;
  if (file_.pages.is_mapped()) return stop_on(was_unmapped ? write_back() : 0);
  const Turn turn(using_pages);
  stop_on(evict(0, endless));
  if (file_.pages.is_mapped()) return;  // again, by another thread
  reader_ = writer_ = nullptr;
  is_mapped_shared_ = takes_stores_ = false;
}

void CachedPages::drop_all_shared(const CachedPages* also) {
  for_each_file([&](CachedPages& pages) {
    if (!pages.is_mapped_shared_ && &pages != also) return;
    const Turn turn(pages.using_pages);
    pages.stop_on(pages.evict(0, endless));
  });
}

}  // namespace farseal::kernel
