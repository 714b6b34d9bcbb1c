#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/time.h>

#include <algorithm>
#include <climits>

#include "unikernel/memory/program_memory.h"
#include "unikernel/net/frames.h"
#include "unikernel/net/socket.h"

namespace farseal::kernel {
namespace {

constexpr int udp_lite_sent_coverage = 10;
constexpr int udp_lite_least_coverage = 11;

// An option that is one stored int.
struct Number {
  int* value;
  int lowest = 0;
  int highest = 1;  // a switch, which takes any value
  int usual = 0;    // what -1 stands for

  bool is_switch() const { return highest == 1; }
};

Number socket_number(SocketOptions& options, int name) {
  switch (name) {
    case SO_REUSEADDR:
      return {&options.reuse_address};
    case SO_REUSEPORT:
      return {&options.reuse_port};
    case SO_BROADCAST:
      return {&options.broadcast};
    case SO_KEEPALIVE:
      return {&options.keep_alive};
    case SO_PASSCRED:
      return {&options.pass_credentials};
    case SO_OOBINLINE:
      return {&options.hints.inline_urgent_data};
    case SO_PRIORITY:
      return {&options.hints.priority, INT_MIN, INT_MAX, -1};
    default:
      return {};
  }
}

Number v4_number(SocketOptions& options, int name) {
  switch (name) {
    case IP_TTL:
      return {&options.v4.hop_limit, -1, 255, usual_hop_limit};
    case IP_MULTICAST_TTL:
      return {&options.v4.multicast_hop_limit, -1, 255, 1};
    case IP_TOS:
      return {&options.v4.traffic_class, 0, 255};
    case IP_RECVERR:
      return {&options.v4.receive_errors};  // glibc's resolver insists
    case IP_PKTINFO:
      return {&options.v4.tell_destination};
    case IP_RECVTTL:
      return {&options.v4.tell_hop_limit};
    case IP_RECVTOS:
      return {&options.v4.tell_traffic_class};
    case IP_MTU_DISCOVER:
      return {&options.hints.v4_mtu_discovery, 0, IP_PMTUDISC_OMIT};
    default:
      return {};
  }
}

Number v6_number(SocketOptions& options, int name) {
  switch (name) {
    case IPV6_V6ONLY:
      return {&options.only_v6};
    case IPV6_UNICAST_HOPS:
      return {&options.v6.hop_limit, -1, 255, usual_hop_limit};
    case IPV6_MULTICAST_HOPS:
      return {&options.v6.multicast_hop_limit, -1, 255, 1};
    case IPV6_TCLASS:
      return {&options.v6.traffic_class, -1, 255};
    case IPV6_RECVERR:
      return {&options.v6.receive_errors};
    case IPV6_RECVPKTINFO:
      return {&options.v6.tell_destination};
    case IPV6_RECVHOPLIMIT:
      return {&options.v6.tell_hop_limit};
    case IPV6_RECVTCLASS:
      return {&options.v6.tell_traffic_class};
    case IPV6_MTU_DISCOVER:
      return {&options.hints.v6_mtu_discovery, 0, IPV6_PMTUDISC_OMIT};
    default:
      return {};
  }
}

Number tcp_number(SocketOptions& options, int name) {
  switch (name) {
    case TCP_NODELAY:
      return {&options.no_delay};
    case TCP_KEEPIDLE:
      return {&options.keep_idle_s, 1, 32767};
    case TCP_KEEPINTVL:
      return {&options.keep_interval_s, 1, 32767};
    case TCP_KEEPCNT:
      return {&options.keep_count, 1, 127};
    case TCP_USER_TIMEOUT:
      return {&options.user_timeout_ms, 0, INT_MAX};
    case TCP_CORK:
      return {&options.hints.cork};
    case TCP_QUICKACK:
      return {&options.hints.quick_ack};
    case TCP_DEFER_ACCEPT:
      return {&options.hints.defer_accept_s, INT_MIN, INT_MAX};
    case TCP_FASTOPEN:
      return {&options.hints.fast_open_backlog, 0, INT_MAX};
    case TCP_NOTSENT_LOWAT:
      return {&options.hints.unsent_low_mark, INT_MIN, INT_MAX, -1};
    default:
      return {};
  }
}

// Its value is null if the socket has no such option.
Number find_number(Socket& socket, int level, int name) {
  SocketOptions& options = socket.options;
  if (level == SOL_SOCKET) return socket_number(options, name);
  if (socket.domain != AF_INET && socket.domain != AF_INET6) return {};
  if (level == IPPROTO_IP) return v4_number(options, name);
  if (level == IPPROTO_IPV6 && socket.domain == AF_INET6) return v6_number(options, name);
  if (level == IPPROTO_TCP && socket.protocol == IPPROTO_TCP) return tcp_number(options, name);
  if (level != IPPROTO_UDPLITE || socket.protocol != IPPROTO_UDPLITE) return {};
  if (name == udp_lite_sent_coverage) return {&options.sent_coverage, 0, 0xffff};
  return name == udp_lite_least_coverage ? Number{&options.least_coverage, 0, 0xffff} : Number{};
}

template <typename T>
i64 take(T& value, u64 address, size_t length) {
  if (length < sizeof(value)) return -EINVAL;
  return copy_from_program(&value, address, sizeof(value)) ? 0 : -EFAULT;
}

// IPv4's options may be given as one byte.
i64 take_int(int& value, int level, u64 address, size_t length) {
  if (level != IPPROTO_IP || length >= sizeof(value)) return take(value, address, length);
  return length == 0 || copy_from_program(&value, address, 1) ? 0 : -EFAULT;
}

i64 set_number(Socket& socket, const Number& number, int wanted) {
  SocketOptions& options = socket.options;
  const auto is = [&](const int& option) { return number.value == &option; };
  const bool is_stream = socket.style == SOCK_STREAM;
  if (number.is_switch()) wanted = wanted != 0 ? 1 : 0;
  if (is(options.v4.traffic_class)) wanted &= is_stream ? 0xfc : 0xff;  // TCP owns the bits of ECN
  if ((is(options.sent_coverage) || is(options.least_coverage)) && wanted != 0)
    wanted = std::clamp<int>(wanted, udp_header_bytes, number.highest);
  if (wanted < number.lowest || wanted > number.highest) return -EINVAL;
  if ((is(options.v4.hop_limit) && wanted == 0) || (is(options.only_v6) && socket.has_port())) return -EINVAL;
  if (is(options.v4.multicast_hop_limit) && is_stream) return -EINVAL;
  if (is(options.v6.multicast_hop_limit) && is_stream) return -ENOPROTOOPT;
  if (is(options.reuse_port) && wanted != 0 && socket.domain != AF_INET && socket.domain != AF_INET6)
    return -EOPNOTSUPP;
  *number.value = wanted;
  socket.apply_options();
  return 0;
}

// As on Linux, the size is doubled for the kernel's overhead, and clamped in silence.
i64 set_buffer(Socket& socket, bool sending, u64 address, size_t length) {
  u32 wanted = 0;
  if (const i64 error = take(wanted, address, length)) return error;
  const u32 bytes =
      std::max(2 * std::min<u32>(wanted, SocketOptions::usual_buffer_bytes), sending ? 4608U : 2304U);
  (sending ? socket.options.send_buffer_bytes : socket.options.receive_buffer_bytes) =
      static_cast<int>(bytes);
  socket.apply_options();
  return 0;
}

i64 set_lingering(linger& lingering, u64 address, size_t length) {
  linger wanted{};
  if (const i64 error = take(wanted, address, length)) return error;
  lingering = wanted.l_onoff != 0 ? linger{1, wanted.l_linger} : linger{0, lingering.l_linger};
  return 0;
}

i64 set_patience(u64& patience_ns, u64 address, size_t length) {
  constexpr time_t a_year = 365L * 24 * 3600;
  timeval time{};
  if (const i64 error = take(time, address, length)) return error;
  if (time.tv_usec < 0 || time.tv_usec >= 1'000'000) return -EDOM;
  const bool is_endless = !timerisset(&time) || time.tv_sec > a_year;
  patience_ns = is_endless        ? never
                : time.tv_sec < 0 ? 0
                                  : time.tv_sec * ns_per_second + time.tv_usec * ns_per_microsecond;
  return 0;
}

}  // namespace

i64 get_socket_option(Socket& socket, int level, int name, u64 value, u64 length_address) {
  // The length comes first, so that a bad one does not cost the socket its error.
  const std::optional<int> room = read_program<int>(length_address);
  if (!room || *room < 0) return room ? -EINVAL : -EFAULT;
  const auto answer = [=, most = *room](auto result) {
    const int length = std::min<int>(most, sizeof(result));
    return copy_to_program(value, &result, length) ? reply_with(length_address, length) : -EFAULT;
  };
  if (const Number number = find_number(socket, level, name); number.value != nullptr)
    return answer(*number.value == -1 ? number.usual : *number.value);
  if (level != SOL_SOCKET) {
    const bool has_level = socket.domain != AF_UNIX &&
                           (socket.domain != AF_INET || level == IPPROTO_IP || level == socket.protocol);
    return has_level ? -ENOPROTOOPT : -EOPNOTSUPP;
  }
  switch (name) {
    case SO_TYPE:
      return answer(socket.style);
    case SO_DOMAIN:
      return answer(socket.domain);
    case SO_PROTOCOL:
      return answer(socket.protocol);
    case SO_ERROR:
      return answer(socket.take_error());
    case SO_ACCEPTCONN:
      return answer(socket.is_listening() ? 1 : 0);
    case SO_SNDBUF:
    case SO_RCVBUF:
      return answer(socket.buffer_bytes(name == SO_SNDBUF));
    case SO_SNDLOWAT:
    case SO_RCVLOWAT:
      return answer(1);
    case SO_LINGER:
      return answer(socket.options.lingering);
    case SO_PEERCRED:
      return answer(socket.peer_credentials());
    case SO_RCVTIMEO:
    case SO_SNDTIMEO: {
      const u64 patience = socket.patience_ns(name == SO_SNDTIMEO);
      return answer(as_timeval(patience != never ? patience : 0));
    }
    default:
      return -ENOPROTOOPT;
  }
}

i64 set_socket_option(Socket& socket, int level, int name, u64 value, int length) {
  if (length < 0) return -EINVAL;
  if (level != SOL_SOCKET && socket.domain == AF_UNIX) return -EOPNOTSUPP;
  if (const Number number = find_number(socket, level, name); number.value != nullptr) {
    int wanted = 0;
    const i64 error = take_int(wanted, level, value, length);
    return error != 0 ? error : set_number(socket, number, wanted);
  }
  switch (level == SOL_SOCKET ? name : 0) {
    case SO_SNDBUF:
    case SO_RCVBUF:
      return set_buffer(socket, name == SO_SNDBUF, value, length);
    case SO_LINGER:
      return set_lingering(socket.options.lingering, value, length);
    case SO_RCVTIMEO:
    case SO_SNDTIMEO:
      return set_patience(socket.options.patience_ns[name == SO_SNDTIMEO ? 1 : 0], value, length);
    default:
      return -ENOPROTOOPT;
  }
}

}  // namespace farseal::kernel
