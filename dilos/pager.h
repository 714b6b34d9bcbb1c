// The pager, after DiLOS: one address space's far pages, as a state machine that its host drives.
//
// A fault is begin(), then advance() until it is true, with somebody calling poll() meanwhile. Nothing
// blocks, so the caller chooses how to wait: busy_wait() below, or adios::Scheduler. Any thread may call
// any method, unless the method takes an Exclusive.
#pragma once

#include <array>

#include "crypto/page_mac.h"
#include "dilos/counters.h"
#include "dilos/prefetcher.h"
#include "dilos/resident_set.h"
#include "dilos/slot_table.h"
#include "dilos/trace.h"
#include "dilos/write_predictor.h"
#include "secure_path/page_queue.h"
#include "secure_path/version_store.h"

namespace farseal::dilos {

// An instruction can need six pages at once, and reclaim and concurrent fetches need room beside them.
inline constexpr u64 smallest_local_bytes = 256 * kib;
inline constexpr u64 largest_local_bytes = 8192 * gib;
// Of the queues for prefetches, and of those for write-backs.
inline constexpr size_t most_backgrounds = 4;

struct PagerSettings {
  u64 local_bytes = 0;
  secure::Route route;
  secure::Cipher cipher = secure::Cipher::xts_crc64;
  PrefetchPolicy prefetch = PrefetchPolicy::none;
  MakePolicy* eviction = eviction_policies[0].make;
  bool has_dirty_bits = false;
  u64 timeout_ns = 5'000'000'000;
  size_t lanes = 1;  // demand queues, so that threads can fetch side by side
  u64 seals_per_epoch = secure::default_seals_per_epoch;
  secure::VersionStore* versions = nullptr;  // null keeps them in trusted memory
  secure::Techniques techniques{};
  TraceRing* trace = nullptr;
};

struct Fault {
  PageNumber page = 0;
  bool writing = false;
  size_t lane = 0;  // any number; a thread keeps to one
  u32 thread = 0;   // for the trace
  bool may_prefetch = false;
  PageSpan zeros{};  // around the page, where any empty page is zeros and may be filled along with it
  bool fills_blocks = false;  // whether to do so even where memory is not touched in order
  u64 since_ns = 0;           // when the fault came, if the host knows

  // The pager's.
  PageEntry* entry = nullptr;
  u32 era = 0;
  Prefetcher::Absence absence{};
  Event kind = Event::start;  // and again once the fault is over
  u64 wait_ns = 0;            // once it is over
  bool stalled = false;
  bool prefetch_due = false;
  bool fetched = false;
  bool was_resident = false;  // and needed nothing: the fault was stale, or not the pager's doing
};

// Proof that no other thread is using a pager. The pager cannot keep threads out by itself, so only a host's
// own guard can be one, by deriving from this. A host that drives its pager from one thread holds one for
// good.
class Exclusive {
 public:
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;

 protected:
  Exclusive() = default;
  ~Exclusive() = default;
};

class Pager {
 public:
  static constexpr size_t most_awaited = most_backgrounds + 2;

  Pager(Platform& platform, Host& host, fabric::Link& link, const PagerSettings& settings,
        Counters& counters);
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;

  // Both return true once the access can be retried. begin() does only what needs no transfer.
  bool begin(Fault& fault);
  bool advance(Fault& fault);
  void busy_wait(Fault& fault);

  // Counts the fault's time, for a caller that gives up on it, or serves it by other means.
  void end(Fault& fault);

  // Starts to fetch pages that the thread is about to read in order.
  void hint(size_t lane, PageNumber first, u64 count);

  // Installs fetched pages and keeps reclaim ahead of need.
  void poll(size_t lane);
  // Installs what has been prefetched for that lane. True if more is on its way.
  bool finish_prefetches(size_t lane);
  // Takes eviction one step on, as tidy() does, and leaves the fetches to their own threads.
  bool reclaim_ahead() { return reclaim(free_wanted_ahead()); }
  // Whether that would start a batch, which keeps the caller for tens of microseconds.
  bool is_reclaim_due() const {
    return free_pages() + leaving_.load(std::memory_order_relaxed) < free_wanted_ahead();
  }
  // Finishes the batches that the host has passed on, and starts none. False once there is none left.
  bool finish_evictions();
  // Gives descriptors, one of which becomes readable before a poll of that lane can find anything. There are
  // none if nothing is in flight, or if a link must be polled.
  std::span<const int> awaited(std::optional<size_t> lane, bool with_writebacks,
                               std::span<int, most_awaited> room);
  // For idle time: frees more than poll() would, so that a burst of faults finds frames. False once there is
  // nothing left to do and no transfer in flight.
  bool tidy();

  // Makes the pages read as zeros and gives their frames and slots back. Waits for their transfers.
  void discard(PageNumber first, u64 count);

  // Waits for every transfer, and starts none. Under an Exclusive, no page is locked afterwards.
  void settle();
  // Takes eviction one step towards that many free pages.
  void make_room(size_t pages) { reclaim(pages); }
  void evict_all();
  // A Resize moves it.
  u32 cap_pages() const { return resident_.capacity(); }
  size_t free_pages() const { return resident_.free_cells(); }
  PageState state_of(PageNumber page);
  // Whether so much is free that pages may be filled on the chance of their use.
  bool is_roomy() const;
  size_t lane_count() const { return lane_count_; }
  // Calls visit(page, state) for the pages that are not empty.
  template <typename Visit>
  void for_each_used(PageNumber first, u64 count, Visit visit) {
    table_.for_each_present(first, first + count, [&](PageNumber page, const PageEntry& entry) {
      const PageState state = entry.state.load(std::memory_order_acquire);
      if (state != PageState::empty) visit(page, state);
    });
  }
  // Has a local page written back if it is written, even with the bytes that it had.
  void count_as_changed(PageNumber page) { table_[page].take(has_tag); }
  // For when another node may be reading the slots in use: their extents are never written again.
  void freeze_slots() { slots_.freeze(); }
  // Each argument is null, or the literal reason with which such a fault stops the program.
  void forbid(const char* reading, const char* writing) {
    forbidden_[0].store(reading, std::memory_order_relaxed);
    forbidden_[1].store(writing, std::memory_order_relaxed);
  }

  // The methods that follow use the table without locking its pages. They stop the program if a page that
  // they would fill is not empty, or if one that they would copy is in transit, as it can be before settle().

  // Ends the faults in progress as they stand, since their addresses may have come to mean something else.
  void abandon_faults(const Exclusive& /*proof*/) { ++era_; }
  // Gives pages new numbers, without fetching or resealing them. The caller moves the resident ones' mappings
  // under the same Exclusive.
  void renumber(const Exclusive& proof, PageNumber from, PageNumber to, u64 count);
  // Counts pages as resident and dirty, as far as free_pages() goes, and returns how many. The host maps
  // their contents itself.
  u64 adopt(const Exclusive& proof, PageNumber first, u64 count);
  // For fork(): makes pages copies of others. The host has made room for the resident ones, and mapped them.
  // Returns how many are resident.
  u64 duplicate(const Exclusive& proof, PageNumber from, PageNumber to, u64 count);
  // Makes pages remote ones that share the sealed copies of others. The copy of a dirty page stays empty.
  void share_sealed(const Exclusive& proof, PageNumber from, PageNumber to, u64 count);
  // For a pager that has written nothing yet: makes pages remote ones, whose copies another node has sealed.
  void adopt_sealed(const Exclusive& proof, PageNumber first, Slot first_slot, u64 count, secure::Epoch epoch,
                    bool frozen);
  // Discards the pages and frees their tables. No Fault for one of them may be advanced afterwards.
  void discard_with_tables(const Exclusive& /*proof*/, PageNumber first, u64 count) {
    discard(first, count);
    table_.release(first, first + count);
  }
  // Calls visit(page, slot, epoch) for the pages that have a sealed copy.
  template <typename Visit>
  void for_each_sealed(const Exclusive& /*proof*/, PageNumber first, u64 count, Visit visit) {
    table_.for_each_present(first, first + count, [&](PageNumber page, const PageEntry& entry) {
      if (entry.slot != no_slot) visit(page, entry.slot, entry.epoch);
    });
  }

  // For each of several workers. With more faults in progress, each could lose its pages to the others before
  // it uses them.
  size_t concurrent_fault_limit(size_t workers) const {
    return std::min<size_t>(deepest_lane, cap_pages() / frames_per_fault / workers);
  }
  size_t frames_in_flight() const {
    return lane_count_ * deepest_lane + 2 * background_count_ * deepest_background;
  }

  Platform& platform() { return platform_; }
  secure::KeyRing& keys() { return keys_; }
  Counters& counters() { return counters_; }

 private:
  friend class Resize;

  static constexpr size_t frames_per_fault = 16;
  static constexpr size_t deepest_lane = 32;
  static constexpr size_t deepest_background = 2 * max_batch;

  // A queue pair that one thread at a time uses.
  struct alignas(cache_line_bytes) Queue {
    SpinLock lock;
    std::atomic<bool> is_busy{false};
    secure::PageQueue* transfers = nullptr;
    size_t share = 0;  // of the host's frames
  };

  struct Lane : Queue {
    std::atomic<u32> polls{0};
    SpinLock predicting;
    Prefetcher* prefetcher = nullptr;
  };

  // Prefetches and write-backs have queue pairs that no demand read waits behind. A few lanes share each.
  struct PrefetchQueue : Queue {
    std::array<Arrival, max_batch> arrivals;
  };

  struct Reclaimer : Queue {
    std::array<Victim, max_batch> victims;
    size_t victim_count = 0;  // until their write-backs have been posted
    bool is_detaching = false;
    std::atomic<bool> is_passed_on{false};
  };

  class Choice;
  class Departures;

  // Queues are made as deep as any cap needs, and used as far as the present one allows.
  size_t lane_depth() const { return concurrent_fault_limit(1); }
  size_t batch() const { return std::min<size_t>(cap_pages() / frames_per_fault, max_batch); }

  // fault.cc
  bool step(Fault& fault, bool may_fetch);
  bool bring_in(Fault& fault, PageState state);
  bool claim(size_t lane, PageNumber page, PageEntry& entry, PageState state, Admission::Cause cause);
  void start_fetch(Queue& queue, PageNumber page, const PageEntry& entry, bool writing);
  std::optional<Arrival> finish_fetch(Queue& queue, size_t lane);
  void finish_fetches(size_t number);
  void make_resident(const Arrival& arrival, PageEntry& entry);
  [[noreturn]] void report_bad_page(const secure::PageTransfer& transfer, const char* blame);
  void trace(Event kind, PageNumber page, bool writing = false) {
    if (trace_ != nullptr) [[unlikely]]
      add_to_trace(kind, page, writing);
  }
  void add_to_trace(Event kind, PageNumber page, bool writing);

  // fills.cc
  void fill(const Fault& fault);
  void fill_run(const Fault& fault, const PageSpan& wanted);
  PageSpan choose_fill(const Fault& fault);
  u64 used_run(PageNumber from, i64 step, const PageSpan& bounds, u64 most);

  // writes.cc
  bool may_write() const { return forbidden_[1].load(std::memory_order_relaxed) == nullptr; }
  bool decide_writable(PageNumber page, PageEntry& entry, const u8* contents);
  void allow_writes(PageNumber page, PageEntry& entry);
  u64 prepare_writes_ahead(PageNumber page, i64 step);
  bool has_changed(const Victim& victim, PageEntry& entry);

  // prefetch.cc
  void prefetch_for(const Fault& fault);
  void prefetch(size_t lane, std::span<const PageNumber> pages, bool is_beside_write);

  // reclaim.cc
  bool finish_all_fetches();
  void keep_ahead(size_t lane) { reclaim(reserve_.load(std::memory_order_relaxed), lane); }
  bool has_room_ahead(size_t lane);
  void raise_reserve();
  size_t least_reserve() const { return std::min<size_t>(batch(), std::max<size_t>(cap_pages() / 128, 4)); }
  size_t free_wanted_ahead() const { return reserve_.load(std::memory_order_relaxed) + least_reserve(); }
  bool reclaim(size_t free_wanted, size_t lane = 0);
  void advance_eviction(Reclaimer& reclaimer);
  void start_eviction(Reclaimer& reclaimer, size_t free_wanted);
  bool is_starved() const;
  void settle_victims(Reclaimer& reclaimer);
  secure::Tweak prepare_slot(PageEntry& entry);
  void write_back(Reclaimer& reclaimer, const Victim& victim, PageEntry& entry);

  // pager.cc
  void fit_to_cap();
  PageState lock_page(PageEntry& entry);
  PageState settled_state(const PageEntry& entry);
  PageEntry& empty_entry(PageNumber page);
  PageEntry& share_copy(const PageEntry& original, PageNumber page);
  void release_slot(PageEntry& entry);
  void forget(PageEntry& entry);

  Platform& platform_;
  Host& host_;
  fabric::Link& link_;
  Counters& counters_;
  TraceRing* trace_;
  size_t lane_count_;
  size_t background_count_;
  u32 era_ = 0;
  std::array<std::atomic<const char*>, 2> forbidden_{};
  SideTable table_;
  ResidentSet resident_;
  SlotTable slots_;
  secure::ControlQueue control_;
  secure::KeyRing keys_;
  secure::LocalVersions local_versions_;
  secure::VersionStore& versions_;

  std::array<Lane, max_lanes> lanes_;
  std::array<PrefetchQueue, most_backgrounds> prefetch_queues_;

  secure::PageMac* mac_ = nullptr;       // null where the host has dirty bits
  SparseArray<secure::Block, 32> tags_;  // by cell
  WritePredictor write_predictor_;

  std::array<Reclaimer, most_backgrounds> reclaimers_;
  alignas(cache_line_bytes) std::atomic<size_t> leaving_{0};  // victims that still hold their cells
  std::atomic<size_t> reserve_{least_reserve()};              // the free cells that reclaim aims for
  SpinLock detaching_;                                        // held for as long as the host has a batch
  SpinLock versioning_;
};

}  // namespace farseal::dilos
