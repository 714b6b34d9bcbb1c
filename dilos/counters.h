// What --stats and farseal_counter() report. Plain data, so it can live in memory shared with a launcher.
// docs/commands.md says what each counter counts.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/text.h"
#include "dilos/latency_histogram.h"
#include "fabric/extent_size.h"
#include "fabric/node_counters.h"
#include "fabric/spare_room.h"

namespace farseal::dilos {

// The counters that a usual fault changes.
struct FaultCounters {
  LaneCounter faults;
  LaneCounter write_faults;
  LaneCounter stalled_ns;
  LaneCounter fetches;
  LaneCounter prefetches;
  LaneCounter prefetches_used;
  LaneCounter zero_fills;
  LaneCounter offloaded_pages;
  LaneCounter yields;
  LaneCounter yields_skipped;
  LaneCounter yield_fallbacks;
  LaneGauge local_bytes;
  LaneGauge touched_bytes;
};

struct OtherCounters : fabric::NodeCounters {
  Counter prefetches_wasted;
  Counter writebacks;
  Counter writebacks_spared;
  Counter evictions;
  Counter reclaim_batches;
  Counter reclaim_stalls;
  Counter integrity_failures;
  Counter io_errors;
  Counter cap_bytes;
  Counter earlier_peak_local_bytes;  // brought up to date before local_bytes falls
  Counter remote_bytes;
  Counter metadata_bytes;
  Counter buffer_bytes;
  Counter requests;
  Counter shed;
  Counter preemptions;
  Counter tree_fetches;
  Counter tree_writebacks;
  Counter tree_overflows;
  Counter tree_root_bytes;
  Counter tree_cache_bytes;
  // Resident memory that the cap does not cover, which `farseal run` counts. The first is the sum of the
  // kinds.
  Counter outside_bytes;
  Counter peak_outside_bytes;
  Counter outside_shared_bytes;
  Counter outside_locked_bytes;
  Counter outside_stack_bytes;
  Counter outside_table_bytes;
  Counter outside_hugetlb_bytes;
  Counter outside_other_bytes;
};

struct Counters : FaultCounters, OtherCounters {
  using Json = BoundedText<2560>;

  // Of the faults that fetched their page: from the pager's hearing of each to its end.
  LatencyHistogram fetch_latency;

  // These two are for remote_reserve.h, and are not shown.
  LaneGauge keepable_pages;
  fabric::SpareRoom spare_room;

  u64 peak_local_bytes() const { return std::max(local_bytes.get(), earlier_peak_local_bytes.get()); }

  // The local pages that have no slot, or more of them where processes share slots.
  u64 unwritten_pages() const {
    const u64 touched = touched_bytes.get() / page_bytes;
    const u64 slots = remote_bytes.get() / secure::sealed_bytes;
    return std::min(touched - std::min(touched, slots), local_bytes.get() / page_bytes);
  }

  std::optional<u64> find(std::string_view name) const;
  Json to_json(const char* crypto) const;
};

}  // namespace farseal::dilos
