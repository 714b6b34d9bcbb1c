#include "apps/rocksdb/far_memtable.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "apps/far_region.h"

// RocksDB's public SkipListFactory takes one of these, but its installed headers only declare the name. The
// functions and their order must be those of its memory/allocator.h.
class rocksdb::Allocator {
 public:
  virtual ~Allocator() = default;
  // NOLINTBEGIN(readability-identifier-naming)
  virtual char* Allocate(size_t bytes) = 0;
  virtual char* AllocateAligned(size_t bytes, size_t huge_page_bytes, Logger* logger) = 0;
  virtual size_t BlockSize() const = 0;
  // NOLINTEND(readability-identifier-naming)
};

namespace farseal::apps {
namespace {

using rocksdb::KeyHandle;
using rocksdb::MemTableRep;

// RocksDB has no way to hear of a failed allocation, and is not exception-safe.
[[noreturn]] void stop(const char* cause) {
  std::fprintf(stderr, "farseal: rocksdb: no room for a memtable: %s\n", cause);
  std::_Exit(FARSEAL_EXIT_STOPPED);
}

class RegionAllocator final : public rocksdb::Allocator {
 public:
  RegionAllocator(farseal_pager* pager, size_t capacity) : region_(pager, capacity), capacity_(capacity) {}

  size_t used_bytes() const { return used_.load(std::memory_order_relaxed); }

  char* Allocate(size_t bytes) override {
    const size_t start = used_bytes();
    if (!fits_within(start, bytes, capacity_)) stop("its region is full");
    used_.store(round_up(start + bytes, alignof(std::max_align_t)), std::memory_order_relaxed);
    return region_.as<char>() + start;
  }
  char* AllocateAligned(size_t bytes, size_t, rocksdb::Logger*) override { return Allocate(bytes); }
  size_t BlockSize() const override { return capacity_; }

 private:
  FarRegion region_;
  size_t capacity_;
  std::atomic<size_t> used_ = 0;
};

// Ties the region's life to the list's, and reports its size, by which RocksDB decides to flush.
class FarSkipList final : public MemTableRep {
 public:
  FarSkipList(farseal_pager* pager, size_t capacity, const KeyComparator& order)
      : MemTableRep(nullptr),
        nodes_(pager, capacity),
        list_(rocksdb::SkipListFactory().CreateMemTableRep(order, &nodes_, nullptr, nullptr)) {}

  size_t ApproximateMemoryUsage() override { return nodes_.used_bytes(); }

  KeyHandle Allocate(size_t bytes, char** entry) override { return list_->Allocate(bytes, entry); }
  void Insert(KeyHandle handle) override { list_->Insert(handle); }
  bool InsertKey(KeyHandle handle) override { return list_->InsertKey(handle); }
  bool Contains(const char* key) const override { return list_->Contains(key); }
  void Get(const rocksdb::LookupKey& key, void* context, bool (*visit)(void*, const char*)) override {
    list_->Get(key, context, visit);
  }
  Iterator* GetIterator(rocksdb::Arena* arena) override { return list_->GetIterator(arena); }

 private:
  RegionAllocator nodes_;
  std::unique_ptr<MemTableRep> list_;
};

class FarMemtables final : public rocksdb::MemTableRepFactory {
 public:
  FarMemtables(farseal_pager* pager, size_t max_bytes) : pager_(pager), max_bytes_(max_bytes) {}

  const char* Name() const override { return "FarMemtables"; }
  bool CanHandleDuplicatedKey() const override { return true; }

  using MemTableRepFactory::CreateMemTableRep;
  MemTableRep* CreateMemTableRep(const MemTableRep::KeyComparator& order, rocksdb::Allocator*,
                                 const rocksdb::SliceTransform*, rocksdb::Logger*) override {
    try {
      return new FarSkipList(pager_, max_bytes_, order);
    } catch (const std::runtime_error& error) {
      stop(error.what());
    }
  }

 private:
  farseal_pager* pager_;
  size_t max_bytes_;
};

}  // namespace

std::shared_ptr<rocksdb::MemTableRepFactory> make_far_memtables(farseal_pager* pager, size_t max_bytes) {
  return std::make_shared<FarMemtables>(pager, max_bytes);
}

}  // namespace farseal::apps
