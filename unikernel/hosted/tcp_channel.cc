// A tcp:// data connection. A call on a socket costs little here, so a page goes straight between its frame
// and the connection's buffer, with none of the batching that Linux's TcpChannel needs.
#include <cstring>

#include "fabric/tcp/tcp_transport.h"
#include "fabric/wire/tenant.h"
#include "unikernel/hosted/descriptors.h"
#include "unikernel/hosted/sockets.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

class DirectTcpChannel final : public fabric::Channel {
 public:
  explicit DirectTcpChannel(posix::Descriptor socket)
      : socket_(std::move(socket)),
        descriptor_(hosted_descriptor(socket_.get())),
        connection_(*descriptor_.connection) {}

  bool likes_batches() const override { return true; }
  int descriptor() const override { return socket_.get(); }
  const char* fault() const override { return fault_; }

  void start(const fabric::Transfer& transfer) override {
    const wire::Request request{transfer.reading ? wire::Operation::read : wire::Operation::write, started_,
                                transfer.remote.key, transfer.length, transfer.remote.address};
    outstanding_[started_++ % depth] = {request, transfer.id, {transfer.local, transfer.length}};
  }

  void flush() override {
    flushed_ = started_;
    const NetworkLocked locked;
    send_what_fits();
  }

  std::optional<Done> poll() override {
    if (finished_ == flushed_ || fault_ != nullptr) return std::nullopt;
    poll_network();
    const NetworkLocked locked;
    if (sent_ != flushed_) send_what_fits();
    const Outstanding& oldest = outstanding_[finished_ % depth];
    if (finished_ != sent_ && receive_reply(oldest)) {
      descriptor_.awaits_answer = ++finished_ != sent_;
      return Done{oldest.id};
    }
    if (fault_ == nullptr && connection_.peer_has_finished()) fault_ = "the connection was closed";
    if (fault_ == nullptr && connection_.is_closed()) fault_ = strerrordesc_np(error_of(connection_));
    return std::nullopt;
  }

 private:
  struct Outstanding {
    wire::Request request;
    u64 id;
    std::span<u8> local;

    bool is_read() const { return request.operation == wire::Operation::read; }
  };

  void send_what_fits() {
    const u32 before = sent_;
    for (; sent_ != flushed_ && fault_ == nullptr; ++sent_) {
      const Outstanding& next = outstanding_[sent_ % depth];
      if (connection_.room() < sizeof(next.request) + (next.is_read() ? 0 : next.local.size())) break;
      connection_.send(wire::bytes_of(next.request));
      if (!next.is_read()) connection_.send(next.local);
    }
    if (sent_ != before) transmit(descriptor_);
  }

  bool receive_whole(std::span<u8> bytes) {
    const bool has_come = connection_.receive_whole(bytes);
    descriptor_.least_bytes = has_come ? 1 : bytes.size();
    return has_come;
  }

  bool receive_reply(const Outstanding& oldest) {
    if (wire::Reply reply{}; !has_header_) {
      if (!receive_whole(wire::writable_bytes_of(reply))) return false;
      fault_ = wire::fault_in(reply, finished_);
      has_header_ = true;
    }
    if (fault_ != nullptr || (oldest.is_read() && !receive_whole(oldest.local))) return false;
    has_header_ = false;
    note_room(descriptor_, sizeof(wire::Reply) + (oldest.is_read() ? oldest.local.size() : 0));
    return true;
  }

  posix::Descriptor socket_;
  HostedDescriptor& descriptor_;
  Connection& connection_;
  std::array<Outstanding, depth> outstanding_{};
  u32 started_ = 0;
  u32 flushed_ = 0;
  u32 sent_ = 0;
  u32 finished_ = 0;
  bool has_header_ = false;  // of the oldest one's reply
  const char* fault_ = nullptr;
};

}  // namespace
}  // namespace farseal::kernel

std::unique_ptr<farseal::fabric::Channel> farseal::fabric::make_tcp_channel(posix::Descriptor socket) {
  return std::make_unique<kernel::DirectTcpChannel>(std::move(socket));
}
