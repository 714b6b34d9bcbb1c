#include "unikernel/shares/page_pool.h"

#include <bit>

#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"

namespace farseal::kernel {
namespace {

constexpr size_t pages_per_bucket = 2;
// Made at once, so that a program that has used up the kernel's RAM can still touch its mappings.
constexpr size_t fewest_pages = 128;

constinit PagePool pool;

// The pool never shrinks, and nothing else in a guest counts as outside the cap.
void count_frame() {
  dilos::Counters& counters = shared_block().status.counters;
  for (auto* each : {&counters.outside_shared_bytes, &counters.outside_bytes, &counters.peak_outside_bytes})
    each->add(page_bytes);
}

}  // namespace

void PagePool::start(launch::ShareChannel& channel) {
  unmade_ = std::max(channel.cache_bytes / page_bytes, fewest_pages);
  u8* table = allocate_pages(unmade_ * sizeof(*unwritten_) / page_bytes + 1);
  unwritten_ = reinterpret_cast<launch::UnwrittenPage*>(table);
  channel.unwritten_table = for_rnic(table).address;
  channel.unwritten_count = unmade_;
  const size_t count = std::bit_floor(unmade_ / pages_per_bucket);
  buckets_ = {reinterpret_cast<Bucket*>(allocate_pages(count * sizeof(Bucket) / page_bytes + 1)), count};
  while (free_.size() < fewest_pages && unmade_ > 0) {
    if (CachedPage* page = make()) free_.push_back(*page);
  }
}

PagePool::Bucket& PagePool::bucket_of(const CachedPages& file, u64 offset) const {
  const u64 hash = (reinterpret_cast<u64>(&file) * 0x9e37'79b9'7f4a'7c15 >> 32) + offset / page_bytes;
  return buckets_[(hash ^ hash >> 17) & (buckets_.size() - 1)];
}

CachedPage* PagePool::find(const CachedPages& file, u64 offset) const {
  return bucket_of(file, offset).find([&](const CachedPage& page) {
    return page.file == &file && page.offset == offset;
  });
}

// The pool stays as large as it is, once the kernel's RAM has run short.
CachedPage* PagePool::make() {
  auto* page = unmade_ > 0 ? new CachedPage : nullptr;
  if (page != nullptr) page->frame = try_allocate_pages(1);
  if (page != nullptr && page->frame != nullptr) {
    --unmade_;
    count_frame();
    page->for_launcher = unwritten_++;
    return page;
  }
  delete page;
  unmade_ = 0;
  return nullptr;
}

CachedPage* PagePool::take(CachedPages& file, u64 offset) {
  CachedPage* page = take_spare();
  if (page == nullptr) return nullptr;
  page->file = &file;
  page->offset = offset;
  bucket_of(file, offset).push_back(*page);
  by_age_.push_back(*page);
  return page;
}

void PagePool::release(CachedPage& page) {
  bucket_of(*page.file, page.offset).remove(page);
  by_age_.remove(page);
  free_.push_back(page);
}

PagePool& page_pool() { return pool; }

}  // namespace farseal::kernel
