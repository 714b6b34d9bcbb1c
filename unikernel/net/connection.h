// TCP connections with other machines, for the program's sockets and the kernel's own. All of this needs the
// network's lock.
#pragma once

#include <cerrno>

#include "unikernel/net/deadlines.h"
#include "unikernel/net/observer.h"
#include "unikernel/net/ports.h"
#include "unikernel/net/smoltcp.h"
#include "unikernel/support/heap.h"

namespace farseal::kernel {

// What it says is as of the last call on it, or the last pumping.
class Connection : public OnHeap {
 public:
  // One more would need a scaled window, whose rounding lets smoltcp take a FIN ahead of the last byte.
  static constexpr size_t usual_buffer_bytes = 64 * kib - 1;

  // Null if the kernel's RAM is short.
  static Connection* dial(const IpEndpoint& local, const IpEndpoint& remote);
  // The kernel's own may use the reserve, and outlast the program.
  static Connection* dial_for_kernel(Endpoint local, Endpoint remote, size_t buffer_bytes);
  // Its owner's last call. Unless it is reset, it lives on until its bytes have been delivered.
  void abandon(bool reset);

  bool is_opening() const { return status_.phase <= smoltcp::Phase::opening; }
  bool was_open() const { return was_open_; }
  bool is_closed() const { return status_.phase >= smoltcp::Phase::time_wait; }
  bool peer_has_finished() const { return peer_has_finished_; }
  // Why the kernel closed it, as an errno; 0 if it did not.
  int failure() const { return failure_; }
  bool timed_out() const { return failure_ == ETIMEDOUT; }
  const IpEndpoint& local() const { return local_; }
  const IpEndpoint& remote() const { return remote_; }

  size_t received() const { return leftover_.size() + status_.received; }
  u64 ever_received() const { return consumed_ + received(); }
  size_t unacknowledged() const { return status_.unacknowledged; }
  size_t room() const { return is_opening() || is_closed() ? 0 : outgoing_.size() - status_.unacknowledged; }

  size_t send(std::span<const u8> bytes);
  // Transmits this connection's bytes. Unlike pump_network(), it receives nothing.
  void push();
  size_t peek(std::span<u8> bytes);
  void consume(size_t bytes);
  // Takes all of them, or none.
  bool receive_whole(std::span<u8> bytes);
  // No more will be sent.
  void finish();
  void tune(bool no_delay, u32 probe_s = 0, u32 give_up_s = 0);
  // The silence is that after which unacknowledged bytes end the connection. A limit of 0 is the usual one.
  void set_limits(u8 hop_limit, u32 silence_s);

  // Null if there is none that may still send or receive.
  static Connection* find(const IpEndpoint& local, const IpEndpoint& remote);
  static void receive(const Packet& segment, u64 now);
  // ICMP has said that a segment of ours could not be delivered.
  static void hear_unreachable(const Packet& segment, int error);
  static void lose_address(const IpAddress& address);
  // Serves those that have work or a deadline, and frees those that are over. Returns when to do so again.
  static u64 sweep(u64 now);
  // Finishes the program's connections with other machines. Returns the bytes that those have yet to take.
  static u64 finish_programs();

  Observer* observer = nullptr;
  void (*on_news)() = nullptr;  // called once, when it is next served; for one who takes no kernel lock
  Link<Connection> link;        // in the table, until it is retired
  Link<Connection> in_backlog;
  Link<Connection> in_work;
  Link<Connection> in_deadlines;
  FiledDeadline filed;

 private:
  friend class Listener;

  Connection() = default;
  static Connection* create(const IpEndpoint& local, const IpEndpoint& remote,
                            size_t buffer_bytes = usual_buffer_bytes, bool is_kernels = false);
  static Connection* call(Connection* fresh);
  void note_work();
  u64 serve(u64 now);
  void fail(int error);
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
  IpEndpoint local_;
  IpEndpoint remote_;
  PortClaim claim_;  // held by one that we dialled
  smoltcp::TcpStatus status_{};
  std::span<const u8> leftover_;
  u64 consumed_ = 0;
  u64 deadline_ = never;
  u64 stalls_at_ns_ = never;
  smoltcp::Tuning tuning_{};
  u32 silence_s_ = 0;
  int failure_ = 0;
  bool has_heard_ = false;  // since it was last served
  bool is_stalled_ = false;
  bool is_kernels_ = false;
  bool was_open_ = false;
  bool peer_has_finished_ = false;
  bool is_abandoned_ = false;
};

}  // namespace farseal::kernel
