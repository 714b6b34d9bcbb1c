#include "unikernel/process/load.h"

#include "unikernel/machine/clock.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

constexpr u64 sample_interval_ns = 5 * ns_per_second;
// e to the power of minus the interval over each average's period.
constexpr std::array<u64, 3> decays{60296, 64453, 65173};

std::array<u64, 3> averages;
u64 next_sample_ns;

}  // namespace

u32 awake_threads() {
  u32 count = 0;
  for (const Thread& thread : all_threads()) count += thread.state == Thread::State::awake ? 1 : 0;
  return count;
}

const std::array<u64, 3>& load_averages() { return averages; }

void sample_load() {
  const u64 now = monotonic_ns();
  if (now < next_sample_ns || std::exchange(next_sample_ns, now + sample_interval_ns) == 0) return;
  constexpr u64 one = 1 << load_fraction_bits;
  const u64 load = awake_threads() * one;
  for (size_t index = 0; index < averages.size(); ++index)
    averages[index] = (averages[index] * decays[index] + load * (one - decays[index])) / one;
}

}  // namespace farseal::kernel
