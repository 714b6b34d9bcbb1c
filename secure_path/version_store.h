// Where a page's expected write version comes from. It is never the memory node's word.
#pragma once

#include <atomic>

#include "base/bytes.h"

namespace farseal::secure {

// `word` is eight trusted bytes beside the page, zero at first, for the store's own use. The caller holds the
// page's lock.
class VersionStore {
 public:
  // A version that this page has never been sealed under.
  virtual u64 advance(u64 page_id, u64& word) = 0;
  // What advance() last returned for it.
  virtual u64 expected(u64 page_id, const u64& word) = 0;

 protected:
  ~VersionStore() = default;
};

// Keeps each version in the page's own word. They come from one counter, so none ever repeats.
class LocalVersions final : public VersionStore {
 public:
  u64 advance(u64 /*page_id*/, u64& word) override {
    return word = last_.fetch_add(1, std::memory_order_relaxed) + 1;
  }
  u64 expected(u64 /*page_id*/, const u64& word) override { return word; }

 private:
  std::atomic<u64> last_{0};
};

}  // namespace farseal::secure
