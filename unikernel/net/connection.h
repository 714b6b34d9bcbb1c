// TCP connections and listeners, for the program's sockets and the kernel's own. All need the network's lock.
#pragma once

#include "unikernel/machine/clock.h"
#include "unikernel/net/smoltcp.h"
#include "unikernel/support/heap.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

class Listener;

// What it says is as of the last call on it, or the last pumping.
class Connection : public OnHeap {
 public:
  // One more would need a scaled window, whose rounding lets smoltcp take a FIN ahead of the last byte.
  static constexpr size_t usual_buffer_bytes = 64 * kib - 1;

  // Null if the kernel's RAM is short.
  static Connection* dial(Endpoint local, Endpoint remote);
  // The kernel's own may use the reserve, and outlast the program.
  static Connection* dial_for_kernel(Endpoint local, Endpoint remote, size_t buffer_bytes);
  // Its owner's last call. Unless it is reset, it lives on until its bytes have been delivered.
  void abandon(bool reset);

  bool is_opening() const { return status_.phase <= smoltcp::Phase::opening; }
  bool was_open() const { return was_open_; }
  bool is_closed() const { return status_.phase >= smoltcp::Phase::time_wait; }
  bool peer_has_finished() const { return peer_has_finished_; }
  bool timed_out() const { return timed_out_; }
  Endpoint local() const { return local_; }
  Endpoint remote() const { return remote_; }

  size_t received() const { return leftover_.size() + status_.received; }
  u64 ever_received() const { return consumed_ + received(); }
  size_t unacknowledged() const { return status_.unacknowledged; }
  size_t room() const { return is_opening() || is_closed() ? 0 : outgoing_.size() - status_.unacknowledged; }

  size_t send(std::span<const u8> bytes);
  // Transmits this connection's bytes. Unlike pump_network(), it visits no other connection.
  void push();
  size_t peek(std::span<u8> bytes);
  void consume(size_t bytes);
  // Takes all of them, or none.
  bool receive_whole(std::span<u8> bytes);
  // No more will be sent.
  void finish();
  void tune(bool no_delay, u32 probe_s = 0, u32 give_up_s = 0);

  // Brings them all up to date, and frees those that are over. Returns when to do so again.
  static u64 sweep(u64 now);
  static bool uses_port(u16 port);
  // Finishes the program's connections with other machines. Returns the bytes that those have yet to take.
  static u64 finish_programs();

  Link<Connection> link;
  Link<Connection> in_backlog;

 private:
  friend class Listener;
  friend bool prepare_to_answer(Endpoint local, Endpoint remote);

  Connection() = default;
  static Connection* create(Endpoint local, Endpoint remote, size_t buffer_bytes = usual_buffer_bytes,
                            bool is_kernels = false);
  static Connection* call(Connection* fresh);
  void update();
  void apply_tuning();
  void watch_progress(u64 now);
  void keep_time(u64 now);
  void set_unread_bytes_aside();
  void retire();

  Buffer incoming_;
  Buffer outgoing_;
  smoltcp::Handle* handle_ = nullptr;  // null once it is retired
  Listener* listener_ = nullptr;       // until it is accepted
  Endpoint local_;
  Endpoint remote_;
  smoltcp::TcpStatus status_{};
  std::span<const u8> leftover_;
  u64 consumed_ = 0;
  u64 deadline_ = never;
  u64 stalls_at_ns_ = never;
  u32 probe_s_ = 0;
  u32 give_up_s_ = 0;
  bool no_delay_ = false;
  bool is_stalled_ = false;
  bool is_kernels_ = false;
  bool was_open_ = false;
  bool peer_has_finished_ = false;
  bool timed_out_ = false;
  bool is_abandoned_ = false;
};

// smoltcp has no backlog: one socket answers one call. So a listener makes a socket as each call arrives.
class Listener {
 public:
  void open(Endpoint local, u32 backlog);
  void close();

  bool is_open() const { return link.is_listed; }
  // Grows with each connection that is ready to be accepted.
  u64 ever_ready() const;
  bool has_ready() const { return ever_ready() > accepted_; }
  // Null if none is ready.
  Connection* accept();

  Link<Listener> link;

 private:
  friend class Connection;
  friend bool prepare_to_answer(Endpoint local, Endpoint remote);

  Endpoint local_;
  u32 backlog_ = 0;
  u64 accepted_ = 0;
  List<Connection, &Connection::in_backlog> waiting_;
};

// Before smoltcp sees a call. False if it is to be dropped, so that the caller tries again.
bool prepare_to_answer(Endpoint local, Endpoint remote);

}  // namespace farseal::kernel
