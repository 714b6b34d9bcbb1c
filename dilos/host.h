// The pager's contract with its host. The pager never dereferences a far address: it names pages by number
// and touches only the frames that the host gives it.
#pragma once

#include "base/platform.h"

namespace farseal::dilos {

// A virtual address divided by the page size. A host with several address spaces numbers them in the bits
// above.
using PageNumber = u64;
inline constexpr unsigned page_number_bits = 47 - 12;
inline constexpr unsigned space_number_bits = 16;

constexpr u64 address_of(PageNumber page) { return page % (u64{1} << page_number_bits) * page_bytes; }

// One page of local memory.
using Frame = DmaBuffer;

// The most pages that any one call is given.
inline constexpr size_t max_batch = 64;

struct Arrival {
  PageNumber page = 0;
  Frame frame;
  bool writing = false;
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
};

// The pager holds the lock of every page that it names. Calls may come from any faulting thread.
class Host {
 public:
  // The pager holds at most Pager::frames_in_flight() frames, and never more than the cap on resident pages.
  virtual Frame take_frame() = 0;
  virtual void release_frame(Frame frame) = 0;

  // Gives an empty page its first bytes.
  virtual void fill(PageNumber /*page*/, Frame frame) { __builtin_memset(frame.data, 0, page_bytes); }

  // Makes the frame's bytes appear at `page`, and takes the frame back. A host without dirty bits leaves the
  // page write-protected unless `writing`, and reports the first write as a fault.
  virtual void install(PageNumber page, Frame frame, bool writing) = 0;
  // The same for pages that nobody has touched yet, so they start neither accessed nor writable.
  virtual void install_prefetched(std::span<const Arrival> arrivals) = 0;
  virtual void allow_writes(PageNumber page) = 0;

  // Whether the page was used since the last call; false where the host cannot tell, or the page is not
  // mapped. This one is called without the page's lock.
  virtual bool take_accessed(PageNumber page) = 0;

  // Starts to unmap the victims, which are sorted by page. They belong to the host until flushed() is true,
  // which means that no CPU can reach them any more. One batch is outstanding at a time.
  virtual void detach(std::span<Victim> victims) = 0;
  virtual bool flushed() = 0;

  // Unmaps resident pages, sorted, whose contents are no longer wanted.
  virtual void drop(std::span<const PageNumber> pages) = 0;

 protected:
  ~Host() = default;
};

}  // namespace farseal::dilos
