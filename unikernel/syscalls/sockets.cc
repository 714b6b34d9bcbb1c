#include <linux/netlink.h>
#include <netinet/in.h>

#include <climits>

#include "unikernel/files/descriptors.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/net/ancillary.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr int creation_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

i64 read_address(u64 address, u32 bytes, SocketAddress& into) {
  if (bytes > sizeof(sockaddr_storage)) return -EINVAL;
  into = {{}, std::min<u32>(bytes, into.bytes.size())};
  return copy_from_program(into.bytes.data(), address, into.size) ? 0 : -EFAULT;
}

// `room` becomes the whole size.
bool write_address(const SocketAddress& name, u64 address, u32& room) {
  return copy_to_program(address, name.bytes.data(), std::min(name.size, std::exchange(room, name.size)));
}

i64 offer_address(const SocketAddress& name, u64 address, u64 room_address) {
  std::optional<u32> room = read_program<u32>(room_address);
  if (room && *room > INT_MAX) return -EINVAL;
  return room && write_address(name, address, *room) ? reply_with(room_address, *room) : -EFAULT;
}

i64 create_internet(int domain, int style, int protocol, Ref<Socket>& made) {
  if (protocol < 0 || protocol >= IPPROTO_MAX) return -EINVAL;
  if (style == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP)) {
    made = create_tcp_socket(domain);
  } else if (style == SOCK_DGRAM &&
             (protocol == 0 || protocol == IPPROTO_UDP || protocol == IPPROTO_UDPLITE)) {
    made = create_udp_socket(domain, protocol != 0 ? protocol : IPPROTO_UDP);
  } else {
    return style == SOCK_STREAM || style == SOCK_DGRAM ? -EPROTONOSUPPORT : -ESOCKTNOSUPPORT;
  }
  return 0;
}

i64 create(int domain, int type, int protocol, Ref<Socket>& made) {
  const int style = type & ~creation_flags;
  const bool is_datagram = style == SOCK_DGRAM || style == SOCK_RAW;
  if (style < 0 || style > SOCK_PACKET) return -EINVAL;
  if (domain == AF_INET || domain == AF_INET6) {
    if (const i64 error = create_internet(domain, style, protocol, made)) return error;
  } else if (domain == AF_UNIX) {
    if (protocol != 0 && protocol != PF_UNIX) return -EPROTONOSUPPORT;
    if (!is_datagram && style != SOCK_STREAM && style != SOCK_SEQPACKET) return -ESOCKTNOSUPPORT;
    made = create_local_socket(is_datagram ? SOCK_DGRAM : style);
  } else if (domain == AF_NETLINK) {
    if (!is_datagram) return -ESOCKTNOSUPPORT;
    if (protocol != NETLINK_ROUTE) return -EPROTONOSUPPORT;
    made = create_netlink_socket(style);
  } else {
    return -EAFNOSUPPORT;
  }
  if (made) made->flags |= type & SOCK_NONBLOCK;
  return made ? 0 : -ENOBUFS;
}

i64 open_socket(int domain, int type, int protocol) {
  Ref<Socket> socket;
  const i64 error = create(domain, type, protocol, socket);
  return error != 0 ? error : add_descriptor(socket.get(), (type & SOCK_CLOEXEC) != 0);
}

i64 open_pair(int domain, int type, int protocol, u64 address) {
  std::array<Ref<Socket>, 2> ends;
  for (Ref<Socket>& end : ends) {
    if (const i64 error = create(domain, type, protocol, end)) return error;
  }
  if (domain != AF_UNIX) return -EOPNOTSUPP;
  join_local_sockets(*ends[0], *ends[1]);
  return add_descriptor_pair(ends[0].get(), ends[1].get(), (type & SOCK_CLOEXEC) != 0, address);
}

i64 bind(Socket& socket, u64 address, u32 bytes) {
  SocketAddress name;
  const i64 error = read_address(address, bytes, name);
  return error != 0 ? error : socket.bind(name);
}

i64 connect(Socket& socket, u64 address, u32 bytes) {
  SocketAddress name;
  if (const i64 error = read_address(address, bytes, name)) return error;
  for (Blocking blocking(socket, true);;) {
    const i64 result = socket.connect(name);
    const bool is_calling = result == -EINPROGRESS || result == -EALREADY;
    if (!is_calling && (result != -EAGAIN || socket.domain != AF_UNIX)) return result;
    // A call within this machine may have ended already.
    if (is_calling && (socket.flags & O_NONBLOCK) == 0 && (socket.events() & writable) != 0) continue;
    if (const i64 error = blocking.wait()) return error == -EAGAIN ? result : error;
  }
}

i64 accept(Socket& socket, u64 address, u64 room_address, int flags) {
  if ((flags & ~creation_flags) != 0) return -EINVAL;
  Ref<Socket> accepted;
  for (Blocking blocking(socket, false); !accepted;) {
    if (!has_free_descriptor()) return -EMFILE;
    i64 error = socket.accept(accepted);
    if (error == -EAGAIN) error = blocking.wait();
    if (error != 0) return error;
  }
  accepted->flags |= flags & SOCK_NONBLOCK;
  const i64 error = address != 0 ? offer_address(accepted->last_peer_name(), address, room_address) : 0;
  return error != 0 ? error : add_descriptor(accepted.get(), (flags & SOCK_CLOEXEC) != 0);
}

i64 send(Socket& socket, Transfer& transfer, int flags, u64 address, u32 address_bytes) {
  if ((flags & MSG_OOB) != 0 || ((flags & MSG_FASTOPEN) != 0 && socket.protocol == IPPROTO_TCP))
    return -EOPNOTSUPP;
  if (const i64 error = address != 0 ? read_address(address, address_bytes, transfer.peer) : 0) return error;
  transfer.flags = flags;
  return write_file(socket, transfer);
}

i64 receive(Socket& socket, Transfer& transfer, int flags, Ancillary& ancillary) {
  const bool is_internet = socket.domain == AF_INET || socket.domain == AF_INET6;
  if ((flags & MSG_ERRQUEUE) != 0 && is_internet) return -EAGAIN;
  if ((flags & MSG_OOB) != 0 && socket.style == SOCK_STREAM) return -EINVAL;
  if ((flags & MSG_OOB) != 0 && !is_internet) return -EOPNOTSUPP;
  transfer.flags = flags;
  transfer.ancillary = &ancillary;
  const i64 count = read_file(socket, transfer);
  return count >= 0 && (flags & MSG_TRUNC) != 0 ? std::max(count, static_cast<i64>(transfer.datagram_bytes))
                                                : count;
}

i64 receive_from(Socket& socket, const Syscall& call) {
  Transfer transfer(call[1], call[2]);
  if (!fits_within(call[1], transfer.left(), program_end)) return -EFAULT;  // and no datagram is taken
  Ancillary unheard;
  const i64 count = receive(socket, transfer, call.integer(3), unheard);
  const i64 error = count >= 0 && call[4] != 0 ? offer_address(transfer.peer, call[4], call[5]) : 0;
  return error != 0 ? error : count;
}

i64 read_message(u64 address, msghdr& message, Buffer& pieces) {
  if (!copy_from_program(&message, address, sizeof(message))) return -EFAULT;
  if (message.msg_name != nullptr && message.msg_namelen > INT_MAX) return -EINVAL;
  if (message.msg_iovlen > IOV_MAX) return -EMSGSIZE;
  return read_pieces(reinterpret_cast<u64>(message.msg_iov), message.msg_iovlen, pieces);
}

i64 send_message(Socket& socket, u64 address, int flags, bool& is_whole) {
  msghdr message{};
  Buffer pieces;
  if (const i64 error = read_message(address, message, pieces)) return error;
  Ancillary ancillary;
  if (const i64 error = read_control(socket, message, ancillary)) return error;
  Transfer transfer(pieces.as<const iovec>());
  transfer.ancillary = &ancillary;
  const i64 count = send(socket, transfer, flags, reinterpret_cast<u64>(message.msg_name),
                         std::min<u32>(message.msg_namelen, sizeof(sockaddr_storage)));
  is_whole = transfer.left() == 0;
  return count;
}

i64 receive_message(Socket& socket, u64 address, int flags) {
  msghdr message{};
  Buffer pieces;
  if (const i64 error = read_message(address, message, pieces)) return error;
  Transfer transfer(pieces.as<const iovec>());
  Ancillary ancillary;
  const i64 count = receive(socket, transfer, flags, ancillary);
  if (count < 0) return count;
  message.msg_flags =
      (flags & MSG_CMSG_CLOEXEC) | (transfer.datagram_bytes > transfer.done() ? MSG_TRUNC : 0);
  write_control(socket, ancillary, (flags & MSG_CMSG_CLOEXEC) != 0, message);
  const auto name = reinterpret_cast<u64>(message.msg_name);
  return (name == 0 || write_address(transfer.peer, name, message.msg_namelen)) &&
                 write_program(address, message)
             ? count
             : -EFAULT;
}

// Puts a message's count of bytes in its mmsghdr. Returns 0 or -errno.
i64 record_length(u64 address, i64 result) {
  return result < 0 ? result : reply_with(address + offsetof(mmsghdr, msg_len), static_cast<u32>(result));
}

// A message that is sent in part is the last, or the stream would have a gap.
i64 send_messages(Socket& socket, u64 address, u32 count, int flags) {
  i64 sent = 0;
  for (bool is_whole = true; is_whole && sent < std::min<u32>(count, IOV_MAX); ++sent) {
    const u64 entry = address + sent * sizeof(mmsghdr);
    if (const i64 error = record_length(entry, send_message(socket, entry, flags, is_whole)))
      return sent > 0 ? sent : error;
  }
  return sent;
}

// As on Linux, the timeout is looked at only between messages.
i64 receive_messages(Socket& socket, u64 address, u32 count, int flags, u64 timeout) {
  u64 deadline = never;
  if (const i64 error = read_deadline(timeout, deadline)) return error;
  i64 received = 0;
  for (; received < count && (received == 0 || monotonic_ns() < deadline); ++received) {
    const u64 entry = address + received * sizeof(mmsghdr);
    if (const i64 error = record_length(entry, receive_message(socket, entry, flags))) {
      if (received == 0) return error;
      if (error != -EAGAIN && error != -EINTR) socket.keep_error(static_cast<int>(-error));
      break;
    }
    if ((flags & MSG_WAITFORONE) != 0) flags |= MSG_DONTWAIT;
  }
  offer(timeout, as_timespec(elapsed(monotonic_ns(), deadline)));
  return received;
}

}  // namespace

Outcome socket_syscall(const Syscall& call) {
  const auto on_socket = [&](auto action) -> i64 {
    const Ref<File> file = find_usable_file(call.integer(0));
    return !file                              ? -EBADF
           : file->kind != File::Kind::socket ? -ENOTSOCK
                                              : action(static_cast<Socket&>(*file));
  };
  const int second = call.integer(1);
  switch (call.number) {
    case __NR_socket:
      return open_socket(call.integer(0), second, call.integer(2));
    case __NR_socketpair:
      return open_pair(call.integer(0), second, call.integer(2), call[3]);
    case __NR_bind:
      return on_socket([&](Socket& socket) { return bind(socket, call[1], call.integer(2)); });
    case __NR_connect:
      return on_socket([&](Socket& socket) { return connect(socket, call[1], call.integer(2)); });
    case __NR_listen:
      return on_socket([&](Socket& socket) { return socket.listen(std::min<u32>(second, SOMAXCONN)); });
    case __NR_accept:
      return on_socket([&](Socket& socket) { return accept(socket, call[1], call[2], 0); });
    case __NR_accept4:
      return on_socket([&](Socket& socket) { return accept(socket, call[1], call[2], call.integer(3)); });
    case __NR_shutdown:
      return on_socket([&](Socket& socket) {
        return second < SHUT_RD || second > SHUT_RDWR
                   ? -EINVAL
                   : socket.shut_down(second != SHUT_WR, second != SHUT_RD);
      });
    case __NR_getsockname:
      return on_socket([&](Socket& socket) { return offer_address(socket.own_name(), call[1], call[2]); });
    case __NR_getpeername:
      return on_socket([&](Socket& socket) {
        return socket.is_connected() ? offer_address(socket.last_peer_name(), call[1], call[2]) : -ENOTCONN;
      });
    case __NR_getsockopt:
      return on_socket([&](Socket& socket) {
        return get_socket_option(socket, second, call.integer(2), call[3], call[4]);
      });
    case __NR_setsockopt:
      return on_socket([&](Socket& socket) {
        return set_socket_option(socket, second, call.integer(2), call[3], call.integer(4));
      });
    case __NR_sendto:
      return on_socket([&](Socket& socket) {
        Transfer transfer(call[1], call[2]);
        return send(socket, transfer, call.integer(3), call[4], call.integer(5));
      });
    case __NR_recvfrom:
      return on_socket([&](Socket& socket) { return receive_from(socket, call); });
    case __NR_sendmsg:
      return on_socket([&](Socket& socket) {
        bool is_whole = false;
        return send_message(socket, call[1], call.integer(2), is_whole);
      });
    case __NR_recvmsg:
      return on_socket([&](Socket& socket) { return receive_message(socket, call[1], call.integer(2)); });
    case __NR_sendmmsg:
      return on_socket(
          [&](Socket& socket) { return send_messages(socket, call[1], call.integer(2), call.integer(3)); });
    case __NR_recvmmsg:
      return on_socket([&](Socket& socket) {
        return receive_messages(socket, call[1], call.integer(2), call.integer(3), call[4]);
      });
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
