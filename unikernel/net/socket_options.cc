#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/time.h>

#include "unikernel/memory/program_memory.h"
#include "unikernel/net/socket.h"
#include "unikernel/process/thread.h"

namespace farseal::kernel {
namespace {

using Options = Socket::Options;

struct Number {
  int level;
  int name;
  int Options::*value;
  int highest;  // 1 for a switch
};

constexpr std::array numbers{
    Number{SOL_SOCKET, SO_REUSEADDR, &Options::reuse_address, 1},  // no closed connection ever holds a port
    Number{SOL_SOCKET, SO_BROADCAST, &Options::broadcast, 1},
    Number{SOL_SOCKET, SO_KEEPALIVE, &Options::keep_alive, 1},
    Number{IPPROTO_IP, IP_RECVERR, &Options::receive_errors, 1},  // glibc's resolver insists; none are queued
    Number{IPPROTO_TCP, TCP_NODELAY, &Options::no_delay, 1},
    Number{IPPROTO_TCP, TCP_KEEPIDLE, &Options::keep_idle_s, 32767},
    Number{IPPROTO_TCP, TCP_KEEPINTVL, &Options::keep_interval_s, 32767},
    Number{IPPROTO_TCP, TCP_KEEPCNT, &Options::keep_count, 127},
};

// These are kept, and change nothing.
constexpr std::array<std::pair<int, int>, Options::hint_count> hints{{
    {SOL_SOCKET, SO_REUSEPORT},  // a second socket is still refused the port
    {SOL_SOCKET, SO_PRIORITY},
    {IPPROTO_IP, IP_TOS},
    {IPPROTO_IP, IP_MTU_DISCOVER},
    {IPPROTO_TCP, TCP_CORK},
    {IPPROTO_TCP, TCP_QUICKACK},
    {IPPROTO_TCP, TCP_DEFER_ACCEPT},
    {IPPROTO_TCP, TCP_FASTOPEN},
    {IPPROTO_TCP, TCP_NOTSENT_LOWAT},
}};

int* find_hint(Socket& socket, int level, int name) {
  const auto* found = std::ranges::find(hints, std::pair(level, name));
  return found != hints.end() ? &socket.options.hints[found - hints.begin()] : nullptr;
}

const Number* find_number(int level, int name) {
  const auto* found = std::ranges::find_if(
      numbers, [=](const Number& each) { return each.level == level && each.name == name; });
  return found != numbers.end() ? found : nullptr;
}

bool has_level(const Socket& socket, int level) {
  return level == SOL_SOCKET ||
         (socket.domain == AF_INET && (level != IPPROTO_TCP || socket.style == SOCK_STREAM));
}

template <typename T>
i64 give(const T& value, u64 address, u64 length_address) {
  const std::optional<int> room = read_program<int>(length_address);
  if (room && *room < 0) return -EINVAL;
  const int length = std::min<int>(room.value_or(0), sizeof(value));
  return room && copy_to_program(address, &value, length) ? reply_with(length_address, length) : -EFAULT;
}

template <typename T>
i64 take(T& value, u64 address, u32 length) {
  if (length < sizeof(value)) return -EINVAL;
  return copy_from_program(&value, address, sizeof(value)) ? 0 : -EFAULT;
}

i64 set_patience(u64& patience_ns, u64 address, u32 length) {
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
  const auto answer = [=](auto result) { return give(result, value, length_address); };
  if (!has_level(socket, level)) return -EOPNOTSUPP;
  if (const Number* number = find_number(level, name)) return answer(socket.options.*number->value);
  if (const int* hint = find_hint(socket, level, name)) return answer(*hint);
  switch (level == SOL_SOCKET ? name : 0) {
    case SO_TYPE:
      return answer(socket.style);
    case SO_DOMAIN:
      return answer(socket.domain);
    case SO_PROTOCOL:
      return answer(socket.domain != AF_INET ? 0 : socket.style == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP);
    case SO_ERROR:
      return answer(socket.take_error());
    case SO_ACCEPTCONN:
      return answer(socket.is_listening() ? 1 : 0);
    case SO_SNDBUF:
    case SO_RCVBUF:
      return answer(socket.buffer_bytes());
    case SO_LINGER:
      return answer(socket.options.lingering);
    case SO_PEERCRED:
      return socket.domain == AF_UNIX ? answer(ucred{process_id, 0, 0}) : -ENOPROTOOPT;
    case SO_RCVTIMEO:
    case SO_SNDTIMEO: {
      const u64 patience = socket.patience_ns(name == SO_SNDTIMEO);
      return answer(as_timeval(patience != never ? patience : 0));
    }
    default:
      return -ENOPROTOOPT;
  }
}

i64 set_socket_option(Socket& socket, int level, int name, u64 value, u32 length) {
  if (!has_level(socket, level)) return -EOPNOTSUPP;
  if (int* hint = find_hint(socket, level, name)) return take(*hint, value, length);
  int wanted = 0;
  if (const Number* number = find_number(level, name)) {
    if (const i64 error = take(wanted, value, length)) return error;
    if (number->highest > 1 && (wanted < 1 || wanted > number->highest)) return -EINVAL;
    socket.options.*number->value = number->highest > 1 ? wanted : wanted != 0 ? 1 : 0;
    socket.apply_options();
    return 0;
  }
  switch (level == SOL_SOCKET ? name : 0) {
    case SO_SNDBUF:
    case SO_RCVBUF:  // as on Linux, the size is clamped in silence; here to one value
      return take(wanted, value, length);
    case SO_LINGER:
      return take(socket.options.lingering, value, length);
    case SO_RCVTIMEO:
    case SO_SNDTIMEO:
      return set_patience(socket.options.patience_ns[name == SO_SNDTIMEO ? 1 : 0], value, length);
    default:
      return -ENOPROTOOPT;
  }
}

}  // namespace farseal::kernel
