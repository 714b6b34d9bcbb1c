// The RAM that holds the copies of shared files' pages, and the index that finds them.
#pragma once

#include "launch/share_calls.h"
#include "unikernel/support/heap.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

class CachedPages;

struct CachedPage : OnHeap {
  bool is_dirty() const { return original != nullptr; }

  u8* frame = nullptr;
  launch::UnwrittenPage* for_launcher = nullptr;
  CachedPages* file = nullptr;
  u64 offset = 0;
  u32 bytes = 0;                   // that the file had there
  CachedPage* original = nullptr;  // a dirty page's: its bytes before the first store
  u64 dirtied_ns = 0;              // when that store came
  Link<CachedPage> link;           // among its file's clean or dirty ones, or the free ones
  Link<CachedPage> by_age;
  Link<CachedPage> in_bucket;
};

// None of these sleeps.
class PagePool {
 public:
  void start(launch::ShareChannel& channel);

  size_t room() const { return free_.size() + unmade_; }
  CachedPage* oldest() const { return by_age_.front(); }
  CachedPage* find(const CachedPages& file, u64 offset) const;
  // Null if there is no room. The page is on none of its file's lists.
  CachedPage* take(CachedPages& file, u64 offset);
  void release(CachedPage& page);
  // The same for an original, which is in no index.
  CachedPage* take_spare() { return free_.empty() ? make() : free_.pop_front(); }
  void release_spare(CachedPage& page) { free_.push_back(page); }

 private:
  using Bucket = List<CachedPage, &CachedPage::in_bucket>;

  Bucket& bucket_of(const CachedPages& file, u64 offset) const;
  CachedPage* make();

  std::span<Bucket> buckets_;
  launch::UnwrittenPage* unwritten_ = nullptr;  // the rest of the table
  List<CachedPage, &CachedPage::by_age> by_age_;
  List<CachedPage> free_;
  size_t unmade_ = 0;
};

PagePool& page_pool();

}  // namespace farseal::kernel
