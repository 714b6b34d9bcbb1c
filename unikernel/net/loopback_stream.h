#pragma once

#include "unikernel/net/byte_queue.h"
#include "unikernel/net/tcp_stream.h"

namespace farseal::kernel {

// One end of a TCP connection within this machine. A write goes straight to the other end's queue, so there
// are no segments, timers or idle buffers.
class LoopbackStream final : public TcpStream {
 public:
  using TcpStream::TcpStream;

  // Both ends are opening until the called one is let in. Resetting it before that refuses the call.
  void call(LoopbackStream& called);
  void let_in();
  void refuse() { close(ECONNREFUSED); }
  bool has_peer() const { return peer_ != nullptr; }

  State state() const override;
  i64 give(Transfer& transfer, size_t bytes) override {
    return received_.give(transfer, bytes) ? 0 : -EFAULT;
  }
  void consume(size_t bytes) override;
  i64 take(Transfer& transfer, size_t bytes) override;
  void finish() override;
  void abandon(bool reset) override;
  void adopt(Observer& owner) override { observer_ = &owner; }
  void tune(const SocketOptions& options) override;

  Link<LoopbackStream> link;  // in a backlog

 private:
  void close(int error);
  void tell() const;

  LoopbackStream* peer_ = nullptr;
  Observer* observer_ = nullptr;
  ByteQueue received_;
  u64 ever_received_ = 0;
  u32 send_buffer_bytes_ = 0;
  u32 receive_buffer_bytes_ = 0;
  int error_ = 0;
  bool was_open_ = false;
  bool has_finished_ = false;
  bool peer_has_finished_ = false;
  bool is_starved_ = false;  // of RAM, until the peer reads
};

}  // namespace farseal::kernel
