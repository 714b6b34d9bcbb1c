// DiLOS's two prefetchers, and a choice between them. One belongs to each thread, and sees only its misses.
//
// Linux has no accessed bits to count hits with, so a hit is a miss that lands on the stream: on a page that
// is still on its way, or on the first one beyond. The window doubles with each, and one window is kept in
// flight ahead of the program.
#pragma once

#include <array>

#include "dilos/host.h"

namespace farseal::dilos {

enum class PrefetchPolicy : u32 {
  automatic,  // the trend if there is one and this miss follows it; else readahead, while that earns hits
  none,
  readahead,  // a miss next to the last one starts a stream in that direction
  trend,      // a stride that most recent misses share starts a stream; else readahead
};

inline constexpr std::array<const char*, 4> prefetch_names{"auto", "none", "readahead", "trend"};

inline constexpr size_t widest_prefetch_window = 32;

// Some of these pages may not exist.
struct PrefetchPlan {
  i64 first = 0;
  i64 stride = 0;
  i64 count = 0;
};

class Prefetcher {
 public:
  PrefetchPlan on_miss(PrefetchPolicy policy, PageNumber missed, size_t widest);
  // The program is about to read these pages in order.
  PrefetchPlan on_hint(PageNumber first, u64 count, size_t widest);

 private:
  static constexpr size_t history_length = 8;
  static constexpr int most_credit = 4;

  struct Stream {
    i64 stride = 0;  // 0 if there is none
    i64 last_miss = 0;
    i64 frontier = 0;  // the first page not yet asked for
    i64 window = 0;
    i64 end = 0;  // of a hint; 0 if unknown
    bool has_hit = false;
  };

  bool is_hit(i64 page) const;
  void remember(i64 step);
  i64 majority_step() const;
  i64 new_stride(PrefetchPolicy policy, i64 step) const;
  PrefetchPlan extend(i64 count);

  Stream stream_;
  i64 last_miss_ = 0;
  std::array<i64, history_length> steps_{};  // the latest first
  int readahead_credit_ = most_credit / 2;
};

}  // namespace farseal::dilos
