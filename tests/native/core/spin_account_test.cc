#include "base/spin_account.h"

#include <gtest/gtest.h>

namespace farseal::test {
namespace {

constexpr u64 us = 1000;
constexpr u64 longest_spin_ns = 40 * us;

// Makes 1,000 waits, and gives the share of the time that was spent spinning.
double spun_share(SpinAccount& account, u64& now_ns, u64 wait_ns, u64 lost_core_ns = 0) {
  const u64 start_ns = now_ns;
  u64 spun_ns = 0;
  for (int count = 0; count < 1000; ++count, now_ns += wait_ns) {
    if (!account.start(now_ns)) continue;
    const u64 spin_ns = std::min(wait_ns, longest_spin_ns) + lost_core_ns;
    spun_ns += spin_ns;
    account.end(now_ns + spin_ns);
    now_ns += lost_core_ns;
  }
  return static_cast<double>(spun_ns) / static_cast<double>(now_ns - start_ns);
}

TEST(SpinAccount, SpinsOnAQuickLinkAndSleepsOnASlowOneOrABusyHost) {
  SpinAccount account(longest_spin_ns);
  u64 now_ns = 1;
  EXPECT_EQ(spun_share(account, now_ns, 12 * us), 1);
  EXPECT_LT(spun_share(account, now_ns, 150 * us), 0.05);
  EXPECT_GT(spun_share(account, now_ns, 12 * us), 0.85);
  EXPECT_LT(spun_share(account, now_ns, 1000 * us, 3000 * us), 0.05);
}

}  // namespace
}  // namespace farseal::test
