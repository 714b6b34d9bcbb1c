// The records of --trace, and the ring through which they reach whoever writes the file. docs/formats.md has
// the file's format.
#pragma once

#include <array>
#include <atomic>

#include "dilos/host.h"

namespace farseal::dilos {

inline constexpr u64 trace_format = 1;

// These numbers are part of the format.
enum class Event : u8 {
  start,  // the file's first record: `page` is the cap in pages, and `wait_ns` the format's version
  // Faults.
  miss,
  fill,
  write,     // the first to a page that was local and write-protected
  wait,      // for a page that was already on its way
  needless,  // another thread's fault had brought the page in
  // Pages that come with no fault.
  prefetch,
  fill_ahead,
  // Pages that go.
  evict,  // `writing` says whether the page was written back
  discard,
};

struct TraceRecord {
  u64 time_ns = 0;
  u64 page = 0;  // within its address space
  u64 wait_ns = 0;
  u32 thread = 0;
  u16 space = 0;
  Event kind = Event::start;
  bool writing = false;

  static TraceRecord of(Event kind, PageNumber page, u64 time_ns) {
    return {.time_ns = time_ns,
            .page = address_of(page) / page_bytes,
            .space = static_cast<u16>(page >> page_number_bits),
            .kind = kind};
  }
};
static_assert(sizeof(TraceRecord) == 32);

// For many writers and one reader. All zeros is an empty ring.
class TraceRing {
 public:
  static constexpr size_t capacity = 16384;

  // Waits while the ring is full, so that no record is lost.
  void add(Platform& platform, const TraceRecord& record) {
    const u64 number = reserved_.fetch_add(1, std::memory_order_relaxed);
    for (u64 turns = 0; number - taken_.load(std::memory_order_acquire) >= capacity; ++turns)
      platform.relax(turns);
    records_[number % capacity] = record;
    laps_[number % capacity].store(lap_of(number), std::memory_order_release);
  }

  // The oldest records, which stay in the ring until take().
  std::span<const TraceRecord> peek() const {
    const u64 first = taken_.load(std::memory_order_relaxed);
    size_t end = first % capacity;
    while (end < capacity && laps_[end].load(std::memory_order_acquire) == lap_of(first)) ++end;
    return std::span(records_).first(end).subspan(first % capacity);
  }
  void take(size_t count) {
    taken_.store(taken_.load(std::memory_order_relaxed) + count, std::memory_order_release);
  }

 private:
  static u8 lap_of(u64 number) { return static_cast<u8>(number / capacity + 1); }

  alignas(cache_line_bytes) std::atomic<u64> reserved_;
  alignas(cache_line_bytes) std::atomic<u64> taken_;
  alignas(cache_line_bytes) std::array<std::atomic<u8>, capacity> laps_;
  std::array<TraceRecord, capacity> records_;
};

}  // namespace farseal::dilos
