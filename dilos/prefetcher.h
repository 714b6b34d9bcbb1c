// Chooses the pages to fetch along with a missed one.
//
// It keeps no list of streams. The side table already says which pages came lately, so the run of such pages
// that ends at the missed one shows a stream, however many others there are and whichever threads read them.
//
// How far to fetch beyond a run of a given length is learnt. Linux has no accessed bits to count hits with,
// so now and then one page is left out as a probe: if the program soon misses it, fetching that far pays.
// With no run at all, the same rule fetches neighbours where they are used together.
//
// A program that chases pointers in the same order as before has no run. But pages leave in about the order
// in which they came, and each remembers the next, so such a trail is followed by the same rule.
#pragma once

#include <array>
#include <optional>

#include "base/counter.h"
#include "dilos/page_clock.h"

namespace farseal::dilos {

enum class PrefetchPolicy : u32 {
  automatic,  // neighbours and strides, as far as that has paid
  none,
  readahead,  // twice the run that ends at the miss, in either direction
  trend,      // the same, and along a stride that recent misses share
};

inline constexpr std::array<const char*, 4> prefetch_names{"auto", "none", "readahead", "trend"};

inline constexpr size_t widest_prefetch_window = 64;

// One belongs to each lane, and one thread uses it at a time.
class Prefetcher {
 public:
  // What a page's entry said before the page was locked for its fetch.
  struct Absence {
    u64 distance = 0;  // how many pages had come in since it left
    i32 trail = 0;
  };

  Prefetcher(PrefetchPolicy policy, SideTable& table, const PageClock& clock, Counter& used);

  static size_t widest_window(u32 capacity) {
    return std::min<size_t>(capacity / 16, widest_prefetch_window);
  }

  // Call this before the others, with the cap in pages.
  void fit_to(u32 capacity) {
    widest_ = widest_window(capacity);
    horizon_ = std::min<u64>(capacity / 4, longest_horizon);
  }

  // Each gives pages that were remote a moment ago. They are valid until the next call.
  std::span<const PageNumber> on_miss(PageNumber page, PageEntry& entry, const Absence& absence);
  // The program has caught up with a page that is still on its way.
  std::span<const PageNumber> on_wait(PageNumber page, PageEntry& entry);
  // The program is about to read these pages in order.
  std::span<const PageNumber> on_hint(PageNumber first, u64 count);

 private:
  static constexpr u64 longest_horizon = 8192;
  // Ring n holds the pages more than 2^(n-1) strides away and at most 2^n.
  static constexpr size_t rings = std::bit_width(widest_prefetch_window);
  // Runs are classed by the number of bits in their length.
  static constexpr size_t run_classes = rings + 1;
  static constexpr size_t directions = 4;  // forwards, backwards, any longer stride, and trails

  // How often the probes in one ring have been missed.
  struct Odds {
    u16 chance = 0;
    u8 trials = 0;
    u8 open_probes = 0;
  };
  using Rings = std::array<Odds, rings>;

  struct Probe {
    PageNumber page = 0;
    u64 deadline = 0;
    Odds* odds = nullptr;  // null in an unused one
  };

  struct Sample {
    size_t strides;  // from the missed page
    Odds& odds;
  };

  struct Stride {
    i64 pages = 0;
    u32 idle_misses = 0;
  };

  PageEntry* remote_entry(PageNumber page);
  size_t run_behind(PageNumber page, i64 stride);
  size_t follow(PageNumber page, i64 stride, bool is_waiting);
  void follow_strides(PageNumber page, bool is_waiting);
  void follow_trail(PageNumber page, i32 trail, bool is_on_trail);
  void find_stride(PageNumber page);
  void plan(PageNumber from, i64 stride, size_t reach);
  void plan_hinted(PageNumber from, size_t most);

  size_t paying_rings(const Rings& odds) const;
  std::optional<Sample> choose_sample(Rings& odds, size_t paying);
  void open_probe(PageNumber page, Odds& odds);
  static void close(Probe& probe, bool was_missed);
  void close_overdue_probes();
  u32 random();

  PrefetchPolicy policy_;
  SideTable& table_;
  const PageClock& clock_;
  Counter& used_;
  size_t widest_ = 0;
  u64 horizon_ = 0;  // a page is recent, and a miss soon, within so many pages

  std::array<PageNumber, 8> misses_{};  // the latest first
  std::array<Stride, 4> strides_{};
  std::array<std::array<Rings, run_classes>, directions> odds_;
  u32 quick_returns_ = 0;  // the chance that a page which is evicted is missed soon
  std::array<Probe, 64> probes_{};
  u64 next_deadline_ = ~u64{0};
  u64 random_ = 1;

  std::array<PageNumber, 2 * widest_prefetch_window> planned_{};
  size_t planned_count_ = 0;
};

}  // namespace farseal::dilos
