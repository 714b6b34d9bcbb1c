// What the socket calls need of a socket. All of it needs the kernel lock.
#pragma once

#include <sys/socket.h>

#include "unikernel/files/file.h"

namespace farseal::kernel {

class Socket : public File {
 public:
  struct Options {
    static constexpr size_t hint_count = 9;

    std::array<int, hint_count> hints{};
    int reuse_address = 0;
    int broadcast = 0;
    int receive_errors = 0;
    int no_delay = 0;
    int keep_alive = 0;
    int keep_idle_s = 7200;
    int keep_interval_s = 75;
    int keep_count = 9;
    linger lingering{};
    std::array<u64, 2> patience_ns{never, never};  // to read and to write
  };

  Socket(int socket_domain, int socket_style)
      : File(O_RDWR, Kind::socket), domain(socket_domain), style(socket_style) {}

  // These return 0 or -errno, and never sleep. connect() is called again until it is no longer in progress.
  virtual i64 bind(const SocketAddress& address) = 0;
  virtual i64 connect(const SocketAddress& address) = 0;
  virtual i64 listen(u32 /*backlog*/) { return -EOPNOTSUPP; }
  virtual i64 accept(Ref<Socket>& /*accepted*/) { return -EOPNOTSUPP; }
  virtual i64 shut_down(bool reading, bool writing) = 0;

  virtual SocketAddress own_name() = 0;
  virtual bool is_connected() const = 0;
  // It is or has been connected.
  virtual SocketAddress last_peer_name() = 0;
  virtual bool is_listening() const { return false; }
  virtual int take_error() { return 0; }
  virtual int buffer_bytes() const = 0;
  virtual void apply_options() {}

  u32 type() const override { return S_IFSOCK; }
  u64 patience_ns(bool writing) const override { return options.patience_ns[writing ? 1 : 0]; }

  const int domain;
  const int style;  // SOCK_STREAM and the like
  Options options;
};

// Null if the kernel's RAM is short.
Ref<Socket> create_tcp_socket();
Ref<Socket> create_udp_socket();
Ref<Socket> create_local_socket(int style);
// False for the same reason.
bool join_local_sockets(Socket& first, Socket& second);

i64 get_socket_option(Socket& socket, int level, int name, u64 value, u64 length_address);
i64 set_socket_option(Socket& socket, int level, int name, u64 value, u32 length);

}  // namespace farseal::kernel
