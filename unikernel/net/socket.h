// What the socket calls need of a socket. All of it needs the kernel lock.
#pragma once

#include <sys/socket.h>

#include "unikernel/files/file.h"

namespace farseal::kernel {

// As socket_options.cc stores them. A -1 is the default.
struct SocketOptions {
  static constexpr int usual_buffer_bytes = 208 * kib;

  int reuse_address = 0;
  int reuse_port = 0;
  int broadcast = 0;
  int pass_credentials = 0;
  int send_buffer_bytes = usual_buffer_bytes;
  int receive_buffer_bytes = usual_buffer_bytes;
  linger lingering{};
  std::array<u64, 2> patience_ns{never, never};  // to read and to write

  // Each version of IP has its own.
  struct Ip {
    int hop_limit = -1;
    int multicast_hop_limit = -1;
    int traffic_class = 0;
    int receive_errors = 0;
    int tell_destination = 0;
    int tell_hop_limit = 0;
    int tell_traffic_class = 0;
  };
  Ip v4;
  Ip v6;
  int only_v6 = 0;

  int no_delay = 0;
  int keep_alive = 0;
  int keep_idle_s = 7200;
  int keep_interval_s = 75;
  int keep_count = 9;
  int user_timeout_ms = 0;

  int sent_coverage = 0;
  int least_coverage = -1;

  // These change no byte that the program or its peer reads.
  struct Hints {
    int priority = 0;
    int inline_urgent_data = 0;
    int v4_mtu_discovery = 1;
    int v6_mtu_discovery = 1;
    int cork = 0;
    int quick_ack = 1;
    int defer_accept_s = 0;
    int fast_open_backlog = 0;
    int unsent_low_mark = 0;
  };
  Hints hints;
};

class Socket : public File {
 public:
  Socket(int socket_domain, int socket_style, int socket_protocol)
      : File(O_RDWR, Kind::socket), domain(socket_domain), style(socket_style), protocol(socket_protocol) {}

  // These return 0 or -errno, and never sleep. connect() is called again while it says that it must wait.
  virtual i64 bind(const SocketAddress& address) = 0;
  virtual i64 connect(const SocketAddress& address) = 0;
  virtual i64 listen(u32 /*backlog*/) { return -EOPNOTSUPP; }
  virtual i64 accept(Ref<Socket>& /*accepted*/) { return -EOPNOTSUPP; }
  virtual i64 shut_down(bool /*reading*/, bool /*writing*/) { return -EOPNOTSUPP; }

  virtual SocketAddress own_name() = 0;
  virtual bool is_connected() const = 0;
  // It is or has been connected.
  virtual SocketAddress last_peer_name() = 0;
  virtual ucred peer_credentials() const { return {0, ~0U, ~0U}; }
  virtual bool has_port() const { return false; }
  virtual bool is_listening() const { return false; }
  virtual int take_error() = 0;
  // Leaves an error for the next call, since this one has messages to report.
  virtual void keep_error(int error) = 0;
  virtual int buffer_bytes(bool sending) const {
    return sending ? options.send_buffer_bytes : options.receive_buffer_bytes;
  }
  // Written, and not yet taken by the peer's kernel or, in AF_UNIX, by the peer.
  virtual u64 unsent_bytes() { return 0; }
  virtual void apply_options() {}

  u32 type() const override { return S_IFSOCK; }
  u64 patience_ns(bool writing) const override { return options.patience_ns[writing ? 1 : 0]; }
  i64 control(u32 request, u64 address) override;

  const int domain;
  const int style;  // SOCK_STREAM and the like
  const int protocol;
  SocketOptions options;

 protected:
  bool may_wait(const Transfer& transfer) const {
    return (flags & O_NONBLOCK) == 0 && (transfer.flags & MSG_DONTWAIT) == 0;
  }
};

template <typename T>
SocketAddress as_socket_address(const T& address) {
  SocketAddress result{{}, sizeof(address)};
  __builtin_memcpy(result.bytes.data(), &address, sizeof(address));
  return result;
}

// -1 if it is too short to have one.
inline int family_of(const SocketAddress& address) {
  return address.size >= sizeof(sa_family_t) ? address.bytes[0] | address.bytes[1] << 8 : -1;
}

// Null if the kernel's RAM is short.
Ref<Socket> create_tcp_socket(int domain);
Ref<Socket> create_udp_socket(int domain, int protocol);
Ref<Socket> create_netlink_socket(int style);
Ref<Socket> create_local_socket(int style);
void join_local_sockets(Socket& first, Socket& second);

i64 get_socket_option(Socket& socket, int level, int name, u64 value, u64 length_address);
i64 set_socket_option(Socket& socket, int level, int name, u64 value, int length);

}  // namespace farseal::kernel
