// `--eviction refault`: a page stays longer the sooner it has come back before.
//
// A host with no accessed bits learns of a page's use only when it faults. So each page carries the average
// of its refault distances, which is how many other pages came in while it was away. That puts it in one of
// eight queues. New and slow pages are on probation in the lowest, and each queue above protects its pages
// for a fixed factor longer. Where there are accessed bits, a page that is found in use moves up without a
// fault.
//
// The factor is learnt. It grows while the protected queues' victims are the ones that come straight back,
// and shrinks towards first in, first out while the others' are, as when a program moves on to new data.
#include <algorithm>
#include <bit>

#include "dilos/eviction/cell_queues.h"

namespace farseal::dilos {
namespace {

constexpr size_t levels = 8;

// A note is an average distance in 64ths of the cap.
constexpr u32 notes_per_cap = 64;
constexpr u32 slowest_note = 255;
constexpr u32 new_note = 127;

// The unit of fractions.
constexpr i64 one = 1 << 12;
constexpr i64 least_factor = one * 8 / 7;
constexpr i64 greatest_factor = 8 * one;

// In a loop that is larger than the cap all pages look alike, and treating them alike would miss every one.
// So one burst of pages in every few moves up regardless, which lets a part of the loop settle.
constexpr u32 pages_per_burst = 16;
constexpr u32 bursts_per_lucky_one = 8;

size_t level_of(u32 note) { return levels - std::bit_width(note | 1); }

class RefaultPolicy final : public EvictionPolicy {
 public:
  RefaultPolicy(Platform& platform, u32 capacity) : queues_(platform), cells_(platform) { fit_to(capacity); }

  // The ticks go on from where they are, or every page's age would jump.
  void fit_to(u32 capacity) override {
    const u64 ticks = now();
    capacity_ = capacity;
    tick_shift_ = std::bit_width(capacity >> 16);
    first_tick_ = ticks - (admitted_ >> tick_shift_);
  }

  void admit(CellNumber cell, const Admission& admission) override {
    ++admitted_;
    u32 note = new_note;
    if (admission.cause == Admission::Cause::kept) {
      note = admission.note / 2;
    } else if (admission.cause != Admission::Cause::fill) {
      if (admission.cause == Admission::Cause::miss) note_return(admission);
      note =
          (admission.note + std::min<u64>(admission.distance * notes_per_cap / capacity_, slowest_note)) / 2;
      if (admitted_ / pages_per_burst % bursts_per_lucky_one == 0) note /= 2;
    }
    push(cell, note, false);
  }

  void remove(CellNumber cell) override { queues_.erase(levels_[level_of(cells_[cell].note)].queue, cell); }

  void choose(size_t wanted, Candidates& candidates) override {
    learn(wanted);
    u64 weight = u64{1} << 32;
    for (Level& level : levels_) {
      level.weight = std::exchange(weight, weight * one / factor_);
      level.tries_left = 3 * u64{level.queue.size};  // a page can need two turns to lose its accessed bit
      rank(level);
    }
    queues_.announce_oldest(most_urgent().queue, wanted, candidates);
    while (wanted > 0) {
      Level& level = most_urgent();
      if (level.urgency == 0) return;
      --level.tries_left;
      if (offer(queues_.pop(level.queue), candidates)) {
        level.evictions += one;
        --wanted;
      }
      rank(level);
    }
  }

 private:
  static constexpr unsigned tick_bits = 23;

  struct Cell {
    u32 since : tick_bits;
    u32 has_aged : 1;  // its accessed bit no longer stems from the use for which it came
    u32 note : 8;
  };

  struct Level {
    CellQueues::Queue queue;
    // Both fade. A victim that comes back at once is a whole regret, and one that stays out for half a cap
    // none.
    i64 evictions = 0;
    i64 regrets = 0;
    // For one choose().
    u64 weight = 0;
    u64 tries_left = 0;
    u64 urgency = 0;
  };

  u32 now() const { return (first_tick_ + (admitted_ >> tick_shift_)) % (1 << tick_bits); }

  void push(CellNumber cell, u32 note, bool has_aged) {
    cells_[cell] = {.since = now(), .has_aged = has_aged, .note = note};
    queues_.push(levels_[level_of(note)].queue, cell);
  }

  bool offer(CellNumber cell, Candidates& candidates) {
    const Cell state = cells_[cell];
    if (candidates.take_accessed(cell)) {
      const u32 note = state.has_aged ? state.note / 2 : state.note;
      push(cell, note, true);
      Level& level = levels_[level_of(note)];
      if (level_of(note) != level_of(state.note)) level.tries_left += 2;
      rank(level);
      return false;
    }
    if (candidates.try_evict(cell, state.note)) return true;
    push(cell, state.note, state.has_aged);
    return false;
  }

  // A queue's urgency is its oldest page's age, weighted. But a page that has just come goes last, and one
  // that has been protected for very long goes first, since nothing else would show that it is no longer
  // used.
  void rank(Level& level) {
    level.urgency = 0;
    if (level.queue.size == 0 || level.tries_left == 0) return;
    const u64 age = (now() - cells_[level.queue.oldest].since) % (1U << tick_bits);
    const u64 cap = capacity_ >> tick_shift_;
    level.urgency = age < cap / 8    ? 1 + age
                    : age > 16 * cap ? (u64{1} << 62) + age
                                     : cap + age * level.weight;
  }

  Level& most_urgent() { return *std::ranges::max_element(levels_, {}, &Level::urgency); }

  void note_return(const Admission& admission) {
    const u64 horizon = capacity_ / 2;
    if (admission.distance < horizon)
      levels_[level_of(admission.note)].regrets +=
          static_cast<i64>((horizon - admission.distance) * one / horizon);
  }

  // A greater factor moves memory from the levels below the mean to those above it, and a level gains from
  // memory as much as it regrets its evictions.
  void learn(size_t evictions) {
    unlearnt_ += evictions;
    if (unlearnt_ < capacity_ / lessons_per_cap) return;
    const i64 part = std::min(static_cast<i64>(std::exchange(unlearnt_, 0)) * one / capacity_, one / 4);
    i64 pages = 1;
    i64 mean = 0;
    for (size_t number = 0; number < levels; ++number) {
      pages += levels_[number].queue.size;
      mean += static_cast<i64>(levels_[number].queue.size * number) * one;
    }
    mean /= pages;
    i64 gain = 0;
    i64 moved = pages * one / 20 + 1;
    for (size_t number = 0; number < levels; ++number) {
      Level& level = levels_[number];
      const i64 gets = level.queue.size * (static_cast<i64>(number) * one - mean);
      gain += gets * std::min(level.regrets * one / (level.evictions + 2 * one), one);
      moved += std::max(gets, -gets);
      level.regrets -= level.regrets * part / one;
      level.evictions -= level.evictions * part / one;
    }
    // With nothing to choose between them, protection is the better bet.
    const i64 growth = 3 * (gain / moved + one / 32);
    factor_ = std::clamp(factor_ + factor_ * growth * part / (one * one), least_factor, greatest_factor);
  }

  static constexpr u32 lessons_per_cap = 32;

  CellQueues queues_;
  SparseArray<Cell, 32> cells_;
  std::array<Level, levels> levels_;
  u32 capacity_ = 0;
  unsigned tick_shift_ = 0;
  u64 first_tick_ = 0;
  u64 admitted_ = 0;
  u64 unlearnt_ = 0;
  i64 factor_ = 2 * one;
};

}  // namespace

EvictionPolicy& make_refault_policy(Platform& platform, u32 capacity) {
  return platform.construct<RefaultPolicy>(platform, capacity);
}

}  // namespace farseal::dilos
