// The tenant's end of a tcp:// data connection. Requests are pipelined, and a batch takes one system call
// each way.
#pragma once

#include "fabric/channel.h"
#include "fabric/tcp/stream_buffer.h"

namespace farseal::fabric {

class TcpChannel final : public Channel {
 public:
  static constexpr size_t largest_frame = sizeof(wire::Request) + secure::sealed_bytes;
  static constexpr size_t buffer_bytes = depth * largest_frame;  // for each direction

  // The node has admitted the socket.
  explicit TcpChannel(posix::Descriptor socket);

  bool likes_batches() const override { return true; }
  void start(const Transfer& transfer) override;
  void flush() override;
  std::optional<Done> poll() override;
  int descriptor() const override { return socket_.get(); }
  const char* fault() const override { return fault_; }

 private:
  struct Outstanding {
    u64 id;
    u8* destination;
    u32 reply_bytes;  // that follow the header
  };

  bool holds_reply(const Outstanding& oldest);
  void receive();
  // True if the call moved bytes.
  bool succeeded(i64 result);

  posix::Descriptor socket_;
  StreamBuffer outgoing_;
  StreamBuffer incoming_;
  std::array<Outstanding, depth> outstanding_{};
  u32 started_ = 0;
  u32 finished_ = 0;
  size_t unsent_ = 0;  // of the bytes that were flushed
  const char* fault_ = nullptr;
};

}  // namespace farseal::fabric
