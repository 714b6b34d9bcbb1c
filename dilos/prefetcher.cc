#include "dilos/prefetcher.h"

#include <algorithm>
#include <utility>

namespace farseal::dilos {
namespace {

constexpr u32 certain = 1 << 15;
// A fault takes longer than moving two pages, but the link is worth something too.
constexpr u32 pages_per_fault = 2;
constexpr u32 chance_that_always_pays = certain / 100 * 85;

constexpr u8 most_trials = 16;
constexpr u8 probes_per_ring = 4;
constexpr u32 plans_per_probe = 8;

// Pages that happen to be local leave gaps in a stream's misses.
constexpr size_t longest_gap = 64;
constexpr u32 misses_to_forget_a_stride = 64;

// Beyond the page's own address space, this gives a page that does not exist.
PageNumber ahead(PageNumber page, i64 stride, size_t strides) {
  const PageNumber other = page + stride * strides;
  return (other ^ page) >> page_number_bits == 0 ? other : SideTable::size;
}

size_t reach_of(size_t ring_count) { return size_t{1} << ring_count >> 1; }

}  // namespace

// Until probes say otherwise, a run of two or more pages is expected to go on for twice as long.
Prefetcher::Prefetcher(PrefetchPolicy policy, SideTable& table, const PageClock& clock, Counter& used)
    : policy_(policy), table_(table), clock_(clock), used_(used) {
  for (auto& direction : odds_) {
    for (size_t run_class = 0; run_class < run_classes; ++run_class) {
      for (size_t ring = 0; ring < rings; ++ring)
        direction[run_class][ring].chance = run_class >= 2 && ring <= run_class ? certain : certain / 8;
    }
  }
}

std::span<const PageNumber> Prefetcher::on_miss(PageNumber page, PageEntry& entry, const Absence& absence) {
  planned_count_ = 0;
  quick_returns_ += (absence.distance < horizon_ ? certain / 256 : 0) - quick_returns_ / 256;
  if (clock_.now() >= next_deadline_) close_overdue_probes();
  if (entry.take(probed)) {
    for (Probe& probe : probes_) {
      if (probe.odds != nullptr && probe.page == page) close(probe, true);
    }
  }
  if (entry.take(hinted)) {
    run_behind(page, 1);
    plan_hinted(page + 1, widest_);
  } else {
    const size_t run = std::max(follow(page, 1, false), follow(page, -1, false));
    if (run < 2 && policy_ != PrefetchPolicy::readahead) {
      find_stride(page);
      follow_strides(page, false);
    }
    if (planned_count_ == 0 && policy_ == PrefetchPolicy::automatic)
      follow_trail(page, absence.trail, entry.take(ends_trail));
  }
  return std::span(planned_).first(planned_count_);
}

std::span<const PageNumber> Prefetcher::on_wait(PageNumber page, PageEntry& entry) {
  planned_count_ = 0;
  if (!entry.take(prefetched)) return {};
  used_.add();
  if (entry.take(hinted)) {
    run_behind(page, 1);
    plan_hinted(page + 1, widest_);
  } else {
    for (const i64 stride : {1, -1}) {
      if (planned_count_ == 0) follow(page, stride, true);
    }
    if (planned_count_ == 0) follow_strides(page, true);
  }
  return std::span(planned_).first(planned_count_);
}

std::span<const PageNumber> Prefetcher::on_hint(PageNumber first, u64 count) {
  planned_count_ = 0;
  table_.for_each_present(first, first + count, [](PageNumber /*page*/, PageEntry& entry) {
    if (entry.glance() == PageState::remote) entry.set(hinted);
  });
  plan_hinted(first, 2 * widest_);
  return std::span(planned_).first(planned_count_);
}

PageEntry* Prefetcher::remote_entry(PageNumber page) {
  PageEntry* entry = table_.find(page);
  return entry != nullptr && entry->glance() == PageState::remote ? entry : nullptr;
}

// Counts the recent pages that lead up to this one. The program has passed them, so they have been used.
size_t Prefetcher::run_behind(PageNumber page, i64 stride) {
  size_t run = 0;
  size_t used = 0;
  for (size_t back = 1; back <= longest_gap + used; ++back) {
    PageEntry* entry = table_.find(ahead(page, -stride, back));
    const PageState state = entry != nullptr ? entry->glance() : PageState::empty;
    if (state == PageState::empty || state == PageState::remote) break;
    if (clock_.age_of(*entry) >= horizon_) continue;
    ++run;
    if (state != PageState::locked && entry->take(prefetched)) ++used;
  }
  if (used != 0) used_.add(used);
  return std::min(run, widest_prefetch_window);
}

// Plans the pages beyond this one, and returns the length of the run behind it.
size_t Prefetcher::follow(PageNumber page, i64 stride, bool is_waiting) {
  const size_t run = run_behind(page, stride);
  if (run == 0 && stride != 1 && stride != -1) return 0;
  size_t reach = 2 * run;
  if (policy_ == PrefetchPolicy::automatic) {
    Rings& odds = odds_[stride == 1 ? 0 : stride == -1 ? 1 : 2][std::bit_width(run)];
    const size_t paying = paying_rings(odds);
    if (const auto sample = is_waiting ? std::nullopt : choose_sample(odds, paying))
      open_probe(ahead(page, stride, sample->strides), sample->odds);
    reach = reach_of(paying);
  }
  reach = std::min(reach, widest_);
  if (!is_waiting) {
    plan(page, stride, reach);
  } else if (run >= reach && run >= 4) {
    // A long stream is kept one window ahead, so that the program need not wait for the next.
    const auto is_next = [&](size_t strides) {
      const PageEntry* entry = remote_entry(ahead(page, stride, strides));
      return entry != nullptr && !entry->has(probed);
    };
    size_t coming = 0;
    while (coming <= reach && !is_next(coming + 1)) ++coming;
    if (coming <= reach) plan(ahead(page, stride, coming), stride, reach);
  }
  return run;
}

void Prefetcher::follow_strides(PageNumber page, bool is_waiting) {
  for (Stride& stride : strides_) {
    if (stride.pages == 0) continue;
    if (follow(page, stride.pages, is_waiting) >= 2) return void(stride.idle_misses = 0);
    if (++stride.idle_misses == misses_to_forget_a_stride) stride = {};
  }
}

// A trail ends at a page that is local, whose link is its cell.
void Prefetcher::follow_trail(PageNumber page, i32 trail, bool is_on_trail) {
  Rings& odds = odds_[3][is_on_trail ? 1 : 0];
  const size_t paying = paying_rings(odds);
  const std::optional<Sample> sample = choose_sample(odds, paying);
  const size_t reach = reach_of(paying);
  const size_t last = std::max(reach == 0 ? 0 : reach + 1, sample ? sample->strides : 0);
  for (size_t strides = 1; strides <= last && trail != 0; ++strides) {
    PageEntry* entry = remote_entry(page = ahead(page, trail, 1));
    if (entry == nullptr) return;
    if (sample && strides == sample->strides) open_probe(page, sample->odds);
    if (strides > reach || entry->has(probed)) {
      entry->set(ends_trail);
    } else {
      planned_[planned_count_++] = page;
    }
    trail = entry->trail();
  }
}

// Three evenly spaced misses make a stride, whatever came between them.
void Prefetcher::find_stride(PageNumber page) {
  for (size_t middle = 0; middle + 1 < misses_.size(); ++middle) {
    const auto pages = static_cast<i64>(page - misses_[middle]);
    const auto older = std::span(misses_).subspan(middle + 1);
    if (std::ranges::find(older, misses_[middle] - pages) == older.end() || (pages >= -1 && pages <= 1))
      continue;
    if (std::ranges::find(strides_, pages, &Stride::pages) == strides_.end()) {
      *std::ranges::max_element(strides_, {}, [](const Stride& each) {
        return each.pages == 0 ? misses_to_forget_a_stride : each.idle_misses;
      }) = {.pages = pages};
    }
    break;
  }
  std::copy_backward(misses_.begin(), misses_.end() - 1, misses_.end());
  misses_[0] = page;
}

// In rising order, since a host can then map neighbours with one call.
void Prefetcher::plan(PageNumber from, i64 stride, size_t reach) {
  for (size_t index = 1; index <= reach && planned_count_ < planned_.size(); ++index) {
    const PageNumber page = ahead(from, stride, stride > 0 ? index : reach + 1 - index);
    if (const PageEntry* entry = remote_entry(page); entry != nullptr && !entry->has(probed))
      planned_[planned_count_++] = page;
  }
}

void Prefetcher::plan_hinted(PageNumber from, size_t most) {
  for (PageNumber page = from; page <= from + planned_count_ + widest_ && planned_count_ < most; ++page) {
    const PageEntry* entry = remote_entry(page);
    if (entry == nullptr) continue;
    if (!entry->has(hinted)) return;
    planned_[planned_count_++] = page;
  }
}

// A ring that is used saves about one fault, and one that is not wastes all its pages. Each of those also
// pushes out a page that might have been used.
size_t Prefetcher::paying_rings(const Rings& odds) const {
  size_t count = 0;
  for (; count < rings && reach_of(count + 1) <= widest_; ++count) {
    const size_t pages = reach_of(count + 1) - reach_of(count);
    const size_t even = certain * pages / (pages + pages_per_fault);
    const size_t needed = even + 2 * (certain - even) * quick_returns_ / certain;
    if (odds[count].chance < std::min<size_t>(needed, chance_that_always_pays)) break;
  }
  return count;
}

// A probe costs nothing in the first ring that does not pay. In the others it costs a miss, and is rare.
std::optional<Prefetcher::Sample> Prefetcher::choose_sample(Rings& odds, size_t paying) {
  size_t ring = paying == 0 ? 0 : random() % (2 * paying + 1);
  if (ring >= paying && paying < rings && reach_of(paying + 1) <= widest_) {
    ring = paying;
  } else {
    if (paying == 0) return std::nullopt;
    ring = ring % 2 == 0 ? paying - 1 : random() % paying;
    if (random() % (1 + odds[ring].trials * plans_per_probe / most_trials) != 0) return std::nullopt;
  }
  if (odds[ring].open_probes >= probes_per_ring) return std::nullopt;
  const size_t nearest = reach_of(ring) + 1;
  return Sample{nearest + random() % (reach_of(ring + 1) + 1 - nearest), odds[ring]};
}

void Prefetcher::open_probe(PageNumber page, Odds& odds) {
  PageEntry* entry = remote_entry(page);
  if (entry == nullptr || entry->has(probed | hinted)) return;
  const auto probe = std::ranges::find(probes_, nullptr, &Probe::odds);
  if (probe == probes_.end()) return;
  entry->set(probed);
  *probe = {page, clock_.now() + horizon_, &odds};
  ++odds.open_probes;
  next_deadline_ = std::min(next_deadline_, probe->deadline);
}

// The chance is a moving average, in which the first trials weigh more.
void Prefetcher::close(Probe& probe, bool was_missed) {
  Odds& odds = *std::exchange(probe.odds, nullptr);
  --odds.open_probes;
  if (odds.trials < most_trials) ++odds.trials;
  odds.chance += (static_cast<int>(was_missed ? certain : 0) - odds.chance) / (odds.trials + 2);
}

// A probe that has lost its mark was missed on another lane.
void Prefetcher::close_overdue_probes() {
  next_deadline_ = ~u64{0};
  for (Probe& probe : probes_) {
    if (probe.odds == nullptr) continue;
    if (probe.deadline > clock_.now()) {
      next_deadline_ = std::min(next_deadline_, probe.deadline);
    } else {
      PageEntry* entry = table_.find(probe.page);
      close(probe, entry != nullptr && !entry->take(probed) && entry->glance() != PageState::empty);
    }
  }
}

u32 Prefetcher::random() { return (random_ = random_ * 6364136223846793005 + 1442695040888963407) >> 33; }

}  // namespace farseal::dilos
