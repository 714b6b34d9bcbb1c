// The pager's contract with its host. The pager never dereferences a far address: it names pages by number
// and touches only the frames that the host gives it.
#pragma once

#include "base/platform.h"
#include "crypto/page_mac.h"

namespace farseal::dilos {

// A virtual address divided by the page size. A host with several address spaces numbers them in the bits
// above.
using PageNumber = u64;
inline constexpr unsigned page_number_bits = 47 - 12;
inline constexpr unsigned space_number_bits = 16;

constexpr u64 address_of(PageNumber page) { return page % (u64{1} << page_number_bits) * page_bytes; }

struct PageSpan {
  PageNumber first = 0;
  PageNumber end = 0;

  u64 pages() const { return end - first; }
  bool contains(PageNumber page) const { return first <= page && page < end; }
};

inline bool is_zeros(const u8* page) {
  return page[0] == 0 && __builtin_memcmp(page, page + 1, page_bytes - 1) == 0;
}

// One page of local memory.
using Frame = DmaBuffer;

// The most pages that any one call is given.
inline constexpr size_t max_batch = 64;

struct Arrival {
  PageNumber page = 0;
  Frame frame;
  bool writable = false;
};

struct Victim {
  enum class Fate : u8 {
    evicted,
    zeros,  // evicted, and needs no copy anywhere
    kept,   // the host cannot let it go yet, as when a device is using it
  };

  PageNumber page = 0;
  bool dirty = false;         // the pager's knowledge; the host adds its own
  Frame contents;             // for a dirty page: given by the host, and never changed afterwards
  Fate fate = Fate::evicted;  // the host's word; unless it is this, there are no contents
  i32 trail = 0;              // the pager's
};

// The pager holds the lock of every page that it names. Calls may come from any faulting thread.
class Host {
 public:
  // The pager holds at most Pager::frames_in_flight() frames, and never more than the cap on resident pages.
  // Each of its queues has a share of that number, which begins at `share`. A host that keeps the shares
  // apart needs no lock that all cores take.
  virtual Frame take_frame(size_t share) = 0;
  virtual void release_frame(Frame frame) = 0;

  // Gives an empty page its first bytes.
  virtual void fill(PageNumber /*page*/, Frame frame) { __builtin_memset(frame.data, 0, page_bytes); }

  // Makes the frame's bytes appear at `page`, and takes the frame back. A host without dirty bits leaves the
  // page write-protected unless `writable`, and reports the first write as a fault.
  virtual void install(PageNumber page, Frame frame, bool writable) = 0;
  // The same for pages that nobody has touched yet, so they do not start as accessed.
  virtual void install_prefetched(std::span<const Arrival> arrivals) = 0;
  // For Fault::zeros. Makes that many pages of zeros appear, as install() does.
  virtual void install_zeros(PageNumber first, u64 count, bool writable) {
    for (PageNumber page = first; page < first + count; ++page) {
      const Frame frame = take_frame(0);
      __builtin_memset(frame.data, 0, page_bytes);
      install(page, frame, writable);
    }
  }
  virtual void allow_writes(PageNumber first, u64 count) = 0;
  // Gives the MACs of clean pages from `first` on, so that they can be made writable ahead of a thread that
  // is writing their neighbours. False if the host cannot vouch that they still hold the bytes that they came
  // with.
  virtual bool tag_pages(PageNumber /*first*/, const secure::PageMac& /*mac*/,
                         std::span<secure::Block> /*tags*/) {
    return false;
  }

  // Whether the page was used since the last call; false where the host cannot tell, or the page is not
  // mapped. This one is called without the page's lock.
  virtual bool take_accessed(PageNumber /*page*/) { return false; }
  // These two are called without the page's lock too. The first says whether the page must not be evicted
  // just now, and the second whether it must not be fetched, filled or made writable ahead of a fault.
  virtual bool must_stay(PageNumber /*page*/) { return false; }
  virtual bool is_off_limits(PageNumber /*page*/) { return false; }

  // Called when there is reclaim to do. A host with a thread of its own for that says no on the others, and
  // sees to it that that thread calls Pager::tidy().
  virtual bool reclaims_here() { return true; }
  // After detach(). True if the host has woken a thread to call Pager::finish_evictions(), which does the
  // rest.
  virtual bool passes_on(std::span<const Victim> /*victims*/) { return false; }
  // For a prefetch that has found no room. Waits a moment, unless `turns` of that have been enough.
  virtual bool waits_for_reclaim(u64 /*turns*/) { return false; }

  // Starts to unmap the victims, which are sorted by page. They belong to the host until flushed() is true,
  // which means that no CPU can reach them any more. One batch is outstanding at a time. `share` is for the
  // frames of their contents.
  virtual void detach(std::span<Victim> victims, size_t share) = 0;
  virtual bool flushed() = 0;

  // Unmaps resident pages, sorted, whose contents are no longer wanted.
  virtual void drop(std::span<const PageNumber> pages) = 0;

 protected:
  ~Host() = default;
};

}  // namespace farseal::dilos
