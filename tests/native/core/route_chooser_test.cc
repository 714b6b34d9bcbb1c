#include "secure_path/route_chooser.h"

#include <gtest/gtest.h>

#include "tests/native/core/test_rig.h"

namespace farseal::test {
namespace {

class Routes : public testing::Test {
 protected:
  // Each read takes the time of the engine that it goes to. Returns the share offloaded, once that has
  // settled.
  double offloaded(size_t outstanding, int empty_polls, u64 cpu_ns, u64 rnic_ns) {
    constexpr int reads = 200'000;
    rig.clock_step_ns = 0;
    int count = 0;
    for (int read = -reads; read < reads; ++read) {
      for (int poll = 0; poll < empty_polls; ++poll) chooser.observe_empty_poll();
      const auto [offload, timed] = chooser.choose(outstanding);
      const u64 interruption_ns = read % 9973 == 0 ? 5'000'000 : 0;
      const u64 ns = (offload ? rnic_ns : cpu_ns) + interruption_ns;
      rig.clock_ns += ns;
      if (timed) chooser.observe_latency(offload, ns);
      count += offload && read >= 0 ? 1 : 0;
    }
    return static_cast<double>(count) / reads;
  }

  TestRig rig{page_bytes};
  secure::RouteChooser chooser{rig};
};

TEST_F(Routes, WhenIdleItTakesTheQuickerEngineAndNoticesAChange) {
  EXPECT_LT(offloaded(0, 5, 4000, 5000), 0.05);
  EXPECT_GT(offloaded(0, 5, 5000, 4000), 0.95);
}

TEST_F(Routes, UnderLoadTheCpuHelpsOnlyWhileItHasTimeToSpare) {
  EXPECT_EQ(offloaded(30, 0, 800, 1000), 1);
  EXPECT_LT(offloaded(30, 5, 800, 1000), 0.1);
  EXPECT_EQ(offloaded(30, 0, 800, 1000), 1);
}

TEST_F(Routes, HelpThatSlowsThingsDownIsWithdrawn) {
  EXPECT_GT(offloaded(30, 5, 1300, 1000), 0.9);
  EXPECT_LT(offloaded(30, 5, 800, 1000), 0.1);
}

}  // namespace
}  // namespace farseal::test
