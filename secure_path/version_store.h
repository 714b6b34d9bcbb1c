// Where a page's tweak comes from. It is never the memory node's word.
#pragma once

#include <optional>

#include "base/sparse_array.h"
#include "crypto/page_format.h"

namespace farseal::secure {

// Slots count from 1. The caller holds the lock of a page in the slot, and only one thread advances or
// renews.
class VersionStore {
 public:
  // A tweak that has never been used, for a page that was in `previous`, which may be the same slot or 0.
  // Nothing if the slot's counter is worn out.
  virtual std::optional<Tweak> advance(u32 slot, u32 previous) = 0;
  // What advance() last returned for it.
  virtual Tweak expected(u32 slot) = 0;
  // Gives fresh counters to all the slots of this one's extent, in which no page has been sealed since it was
  // empty.
  virtual void renew(u32 /*slot*/) {}
  // The pager's cap has moved.
  virtual void fit_to(u64 /*local_bytes*/) {}
  // The store may keep the rest for itself.
  virtual u64 room_for_pages(u64 node_bytes) const { return node_bytes; }

 protected:
  ~VersionStore() = default;
};

// Keeps every tweak in trusted memory. Versions come from one counter, so none ever repeats.
class LocalVersions final : public VersionStore {
 public:
  explicit LocalVersions(Platform& platform) : tweaks_(platform) {}

  std::optional<Tweak> advance(u32 slot, u32 previous) override {
    return tweaks_[slot] = {previous != 0 ? tweaks_[previous].page_id : ++last_page_id_, ++last_version_};
  }
  Tweak expected(u32 slot) override { return tweaks_[slot]; }

 private:
  SparseArray<Tweak, 32> tweaks_;
  u64 last_page_id_ = 0;
  u64 last_version_ = 0;
};

}  // namespace farseal::secure
