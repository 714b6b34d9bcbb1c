// Control messages as a NIC's driver and the kernel would leave them.
#include "loadgen/native/timestamps.h"

#include <gtest/gtest.h>

namespace farseal::loadgen {
namespace {

class TimestampsTest : public testing::Test {
 protected:
  template <typename Payload>
  void add(int level, int type, const Payload& payload) {
    msghdr tail{};
    tail.msg_control = control.data() + message.msg_controllen;
    udp::set_control(tail, level, type, payload);
    message.msg_control = control.data();
    message.msg_controllen += tail.msg_controllen;
  }

  void add_error(int level, int type, u8 origin, u32 number) {
    sock_extended_err error{};
    error.ee_origin = origin;
    error.ee_data = number;
    add(level, type, error);
  }

  alignas(cmsghdr) std::array<u8, 256> control{};
  msghdr message{};
};

TEST_F(TimestampsTest, EachStamperHasItsOwnPlace) {
  add(IPPROTO_IP, IP_TTL, 64);
  add(SOL_SOCKET, SCM_TIMESTAMPING, scm_timestamping{{{1, 2}, {3, 4}, {5, 6}}});
  EXPECT_EQ(stamp_of(message, Stamper::kernel), 1'000'000'002);
  EXPECT_EQ(stamp_of(message, Stamper::nic), 5'000'000'006);
}

TEST_F(TimestampsTest, TheKernelsStampDoesNotStandInForTheNics) {
  add(SOL_SOCKET, SCM_TIMESTAMPING, scm_timestamping{{{1, 2}, {}, {}}});
  EXPECT_EQ(stamp_of(message, Stamper::nic), 0);
}

TEST_F(TimestampsTest, AMissingOrShortStampIsNone) {
  EXPECT_EQ(stamp_of(message, Stamper::kernel), 0);
  add(SOL_SOCKET, SCM_TIMESTAMPING, timespec{1, 2});
  EXPECT_EQ(stamp_of(message, Stamper::kernel), 0);
}

TEST_F(TimestampsTest, ASendStampNamesItsSend) {
  add(SOL_SOCKET, SCM_TIMESTAMPING, scm_timestamping{{{}, {}, {5, 6}}});
  add_error(IPPROTO_IPV6, IPV6_RECVERR, SO_EE_ORIGIN_TIMESTAMPING, 77);
  EXPECT_EQ(stamped_send_of(message), 77);
}

TEST_F(TimestampsTest, AnIcmpErrorIsNoSendStamp) {
  add_error(IPPROTO_IP, IP_RECVERR, SO_EE_ORIGIN_ICMP, 77);
  EXPECT_EQ(stamped_send_of(message), std::nullopt);
}

}  // namespace
}  // namespace farseal::loadgen
