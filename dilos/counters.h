// What --stats and farseal_counter() report. Plain data, so it can live in memory shared with a launcher.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/text.h"
#include "fabric/extent_size.h"
#include "fabric/node_counters.h"

namespace farseal::dilos {

// docs/commands.md says what each one counts.
struct Counters : fabric::NodeCounters {
  using Json = BoundedText<2048>;

  Counter faults;
  Counter fetches;
  Counter prefetches;
  Counter zero_fills;
  Counter writebacks;
  Counter evictions;
  Counter reclaim_batches;
  Counter reclaim_stalls;
  Counter integrity_failures;
  Counter offloaded_pages;
  Counter local_bytes;
  Counter peak_local_bytes;
  Counter remote_bytes;
  Counter touched_bytes;
  Counter metadata_bytes;
  Counter buffer_bytes;
  Counter requests;
  Counter shed;
  Counter yields;
  Counter yields_skipped;
  Counter yield_fallbacks;
  Counter preemptions;
  Counter tree_fetches;
  Counter tree_writebacks;
  Counter tree_overflows;
  Counter tree_root_bytes;
  Counter tree_cache_bytes;

  // What a program that has begun to page may need on its nodes although it only reads: room for the local
  // pages that have never been written out, and for their counter trees.
  u64 bytes_to_reserve() const {
    const u64 touched = touched_bytes.get() / page_bytes;
    const u64 slots = remote_bytes.get() / secure::sealed_bytes;
    if (slots == 0) return 0;
    const u64 pages = std::min(touched - std::min(touched, slots), local_bytes.get() / page_bytes);
    return pages * secure::sealed_bytes + (tree_cache_bytes.get() != 0 ? fabric::extent_bytes : 0);
  }

  std::optional<u64> find(std::string_view name) const;
  Json to_json(const char* crypto) const;
};

}  // namespace farseal::dilos
