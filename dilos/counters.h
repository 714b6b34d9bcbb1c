// What --stats and farseal_counter() report. Plain data, so it can live in memory shared with a launcher.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string_view>

#include "base/text.h"

namespace farseal::dilos {

class Counter {
 public:
  u64 get() const { return value_.load(std::memory_order_relaxed); }
  void set(u64 value) { value_.store(value, std::memory_order_relaxed); }
  void add(u64 amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }

 private:
  std::atomic<u64> value_{0};
};

// docs/commands.md says what each one counts.
struct Counters {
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
  Counter metadata_bytes;
  Counter buffer_bytes;
  Counter requests;
  Counter shed;
  Counter yields;
  Counter yield_fallbacks;
  Counter preemptions;

  std::optional<u64> find(std::string_view name) const;
  BoundedText<1024> to_json(const char* crypto) const;
};

}  // namespace farseal::dilos
