// `--eviction clock`: a two-handed clock over the cells, as in DiLOS. Without accessed bits it is first in,
// first out, except that a page which came straight back is spared one lap.
#include "base/sparse_array.h"
#include "dilos/eviction/policy.h"

namespace farseal::dilos {
namespace {

class ClockPolicy final : public EvictionPolicy {
 public:
  ClockPolicy(Platform& platform, u32 capacity) : cells_(platform), capacity_(capacity) {}

  void admit(CellNumber cell, const Admission& admission) override {
    const bool is_back = admission.cause == Admission::Cause::miss && admission.distance < capacity_ / 4;
    cells_[cell] = is_back ? State::spared : State::used;
    highest_ = std::max(highest_, cell);
  }

  void remove(CellNumber cell) override { cells_[cell] = State::free; }

  void fit_to(u32 capacity) override { capacity_ = capacity; }

  // The second hand clears accessed bits half a lap ahead. With one hand, a lap in which every page is new
  // would clear every bit at once, and then take busy pages with idle ones.
  void choose(size_t wanted, Candidates& candidates) override {
    while (highest_ > capacity_ && cells_[highest_] == State::free) --highest_;
    // A page can need a lap for its spare, one for its accessed bit, and one to be taken.
    for (u64 steps = 3 * u64{highest_}; steps > 0 && wanted > 0; --steps) {
      hand_ = hand_ % highest_ + 1;
      const auto ahead = static_cast<CellNumber>((u64{hand_} + highest_ / 2 - 1) % highest_ + 1);
      if (cells_[ahead] != State::free) candidates.take_accessed(ahead);
      State& state = cells_[hand_];
      if (state == State::spared) {
        state = State::used;
      } else if (state == State::used && !candidates.take_accessed(hand_) && candidates.try_evict(hand_, 0)) {
        state = State::free;
        --wanted;
      }
    }
  }

 private:
  enum class State : u8 { free, used, spared };

  SparseArray<State, 32> cells_;
  u32 capacity_;
  CellNumber highest_ = 0;
  CellNumber hand_ = 0;
};

}  // namespace

EvictionPolicy& make_clock_policy(Platform& platform, u32 capacity) {
  return platform.construct<ClockPolicy>(platform, capacity);
}

}  // namespace farseal::dilos
