#include "dilos/prefetcher.h"

#include <algorithm>
#include <utility>

namespace farseal::dilos {
namespace {

constexpr i64 first_window = 2;

// Pages that happen to be local leave gaps in a stream's misses.
constexpr i64 longest_gap = 64;

// How many strides `distance` is, or 0 if it is not a whole number of them forwards.
i64 strides_in(i64 distance, i64 stride) {
  return stride != 0 && distance % stride == 0 ? std::max<i64>(distance / stride, 0) : 0;
}

}  // namespace

PrefetchPlan Prefetcher::on_miss(PrefetchPolicy policy, PageNumber missed, size_t widest) {
  const auto page = static_cast<i64>(missed);
  const i64 step = page - std::exchange(last_miss_, page);
  if (step == 0) return {};

  if (is_hit(page)) {
    // The pages that it passed without a fault belong in the history too.
    const i64 passed = std::min<i64>(strides_in(page - stream_.last_miss, stream_.stride), history_length);
    for (i64 count = 0; count < passed; ++count) remember(stream_.stride);
    if (!std::exchange(stream_.has_hit, true))
      readahead_credit_ = std::min(readahead_credit_ + 1, most_credit);
    stream_.window *= 2;
  } else {
    remember(step);
    const i64 stride = new_stride(policy, step);
    if (stride == 0) return {};  // a stray miss leaves the stream as it is
    if (stream_.stride != 0 && !stream_.has_hit) readahead_credit_ = std::max(readahead_credit_ - 1, 0);
    const bool resumes = stride == stream_.stride && step != stride;
    stream_ = {.stride = stride,
               .frontier = page,
               .window = std::max(first_window, resumes ? stream_.window / 2 : 0)};
  }

  stream_.last_miss = page;
  stream_.window = std::min(stream_.window, static_cast<i64>(widest));
  if (stream_.frontier == page) stream_.frontier += stream_.stride;
  return strides_in(stream_.frontier - page, stream_.stride) <= stream_.window ? extend(stream_.window)
                                                                               : PrefetchPlan{};
}

PrefetchPlan Prefetcher::on_hint(PageNumber first, u64 count, size_t widest) {
  const auto start = static_cast<i64>(first);
  const auto window = static_cast<i64>(widest);
  stream_ = {.stride = 1,
             .last_miss = start - 1,
             .frontier = start,
             .window = window,
             .end = start + static_cast<i64>(count),
             .has_hit = true};
  return extend(2 * window);
}

bool Prefetcher::is_hit(i64 page) const {
  const i64 strides = strides_in(page - stream_.last_miss, stream_.stride);
  if (strides == 0) return false;
  if (stream_.end != 0) return page < stream_.end;
  return strides <= strides_in(stream_.frontier - stream_.last_miss, stream_.stride);
}

void Prefetcher::remember(i64 step) {
  std::copy_backward(steps_.begin(), steps_.end() - 1, steps_.end());
  steps_[0] = step;
}

// A Boyer-Moore vote among the latest 2 steps, then 4, then 8. Gives 0 if none has a strict majority.
i64 Prefetcher::majority_step() const {
  i64 candidate = 0;
  size_t lead = 0;
  for (size_t seen = 1, next_count = 2; seen <= history_length; ++seen) {
    if (lead == 0) candidate = steps_[seen - 1];
    lead = steps_[seen - 1] == candidate ? lead + 1 : lead - 1;
    if (seen != next_count) continue;
    if (2 * static_cast<size_t>(std::count(steps_.begin(), steps_.begin() + seen, candidate)) > seen)
      return candidate;
    next_count *= 2;
  }
  return 0;
}

i64 Prefetcher::new_stride(PrefetchPolicy policy, i64 step) const {
  const i64 neighbour = step == 1 || step == -1 ? step : 0;
  if (policy == PrefetchPolicy::readahead) return neighbour;
  const i64 trend = majority_step();
  if (policy == PrefetchPolicy::trend) return trend != 0 ? trend : neighbour;

  const i64 gap = strides_in(step, trend);
  if (gap > 0 && gap <= longest_gap) return trend;
  return readahead_credit_ > 0 ? neighbour : 0;
}

PrefetchPlan Prefetcher::extend(i64 count) {
  if (stream_.end != 0) {
    stream_.frontier = std::max(stream_.frontier, stream_.last_miss + 1);
    count = std::min(count, stream_.end - stream_.frontier);
  }
  return {std::exchange(stream_.frontier, stream_.frontier + count * stream_.stride), stream_.stride, count};
}

}  // namespace farseal::dilos
