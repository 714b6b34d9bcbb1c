// SO_TIMESTAMPING: what to ask of a socket, and how to read its answers.
#pragma once

#include <ctime>
// The kernel's headers need timespec first.
#include <linux/errqueue.h>
#include <linux/net_tstamp.h>

#include "base/posix/clock.h"
#include "fabric/packets/datagram_batch.h"

namespace farseal::loadgen {

// Who stamps packets for the wire latency. farseal_loadgen/timestamps.py has the same values.
enum class Stamper : u32 { kernel = 0, nic = 1 };

// The kernel's receive stamps are always asked for, because only they share a clock with the schedule.
constexpr u32 socket_flags(Stamper stamper) {
  const u32 always = SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE | SOF_TIMESTAMPING_OPT_ID |
                     SOF_TIMESTAMPING_OPT_TSONLY;
  const u32 hardware =
      SOF_TIMESTAMPING_RAW_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_TX_HARDWARE;
  return always | (stamper == Stamper::nic ? hardware : u32{SOF_TIMESTAMPING_TX_SOFTWARE});
}

// 0 if that stamper left none. The other's stamp is no substitute, since its clock is another.
inline u64 stamp_of(const msghdr& message, Stamper stamper) {
  const auto stamps = udp::find_control<scm_timestamping>(message, SOL_SOCKET, SCM_TIMESTAMPING);
  if (!stamps) return 0;
  const timespec& time = stamps->ts[stamper == Stamper::nic ? 2 : 0];
  return static_cast<u64>(time.tv_sec) * 1'000'000'000 + static_cast<u64>(time.tv_nsec);
}

// When the kernel had a message from a socket with SO_TIMESTAMPNS, on CLOCK_MONOTONIC.
inline u64 arrival_of(const msghdr& message) {
  const u64 realtime_ns = posix::clock_ns(CLOCK_REALTIME);
  const u64 now_ns = posix::monotonic_ns();
  const auto stamp = udp::find_control<timespec>(message, SOL_SOCKET, SCM_TIMESTAMPNS);
  if (!stamp) return now_ns;
  const u64 stamp_ns = static_cast<u64>(stamp->tv_sec) * 1'000'000'000 + static_cast<u64>(stamp->tv_nsec);
  return now_ns - std::min(realtime_ns - std::min(stamp_ns, realtime_ns), now_ns);
}

// For a message from the error queue: which of the socket's stamped sends it is about, counting from 0.
inline std::optional<u32> stamped_send_of(const msghdr& message) {
  auto error = udp::find_control<sock_extended_err>(message, IPPROTO_IP, IP_RECVERR);
  if (!error) error = udp::find_control<sock_extended_err>(message, IPPROTO_IPV6, IPV6_RECVERR);
  if (!error || error->ee_origin != SO_EE_ORIGIN_TIMESTAMPING) return std::nullopt;
  return error->ee_data;
}

}  // namespace farseal::loadgen
