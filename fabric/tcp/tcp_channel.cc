#include "fabric/tcp/tcp_channel.h"

#include "base/posix/signal_safe.h"
#include "fabric/tcp/tcp_transport.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {

std::unique_ptr<Channel> make_tcp_channel(posix::Descriptor socket) {
  return std::make_unique<TcpChannel>(std::move(socket));
}

TcpChannel::TcpChannel(posix::Descriptor socket)
    : socket_(std::move(socket)), outgoing_(buffer_bytes), incoming_(buffer_bytes) {}

void TcpChannel::start(const Transfer& transfer) {
  if (fault_ != nullptr) return;
  outgoing_.append(
      wire::bytes_of(wire::Request{transfer.reading ? wire::Operation::read : wire::Operation::write,
                                   started_, transfer.remote.key, transfer.length, transfer.remote.address}));
  if (!transfer.reading) outgoing_.append({transfer.local, transfer.length});
  outstanding_[started_++ % depth] = {transfer.id, transfer.local, transfer.reading ? transfer.length : 0};
}

void TcpChannel::flush() {
  const std::span<const u8> bytes = outgoing_.held();
  if (bytes.empty() || fault_ != nullptr) return;
  const i64 sent = posix::send_now(socket_.get(), bytes);
  if (succeeded(sent)) outgoing_.consume(sent);
  unsent_ = outgoing_.held().size();
}

std::optional<Channel::Done> TcpChannel::poll() {
  if (finished_ == started_ || fault_ != nullptr) return std::nullopt;
  const Outstanding& oldest = outstanding_[finished_ % depth];
  if (!holds_reply(oldest)) {
    if (unsent_ != 0) flush();
    receive();
    if (!holds_reply(oldest)) return std::nullopt;
  }
  // A node that answered requests before it had them could otherwise make the unsent ones overflow the
  // buffer.
  if (outgoing_.held().size() > (started_ - finished_ - 1) * largest_frame) {
    fault_ = "it answered a request that was not yet sent";
    return std::nullopt;
  }
  std::memcpy(oldest.destination, incoming_.held().data() + sizeof(wire::Reply), oldest.reply_bytes);
  incoming_.consume(sizeof(wire::Reply) + oldest.reply_bytes);
  ++finished_;
  return Done{oldest.id};
}

bool TcpChannel::holds_reply(const Outstanding& oldest) {
  if (incoming_.held().size() < sizeof(wire::Reply)) return false;
  const auto reply = incoming_.peek<wire::Reply>();
  if (const char* fault = wire::fault_in(reply, finished_)) fault_ = fault;
  return fault_ == nullptr && incoming_.held().size() >= sizeof(reply) + oldest.reply_bytes;
}

void TcpChannel::receive() {
  if (fault_ != nullptr) return;
  const std::span<u8> room = incoming_.room(largest_frame);
  const i64 received = posix::receive_now(socket_.get(), room);
  if (received == 0) fault_ = "the connection was closed";
  if (succeeded(received)) incoming_.commit(received);
}

bool TcpChannel::succeeded(i64 result) {
  if (result < 0 && result != -EAGAIN && result != -EINTR) {
    const char* reason = strerrordesc_np(static_cast<int>(-result));
    fault_ = reason != nullptr ? reason : "the connection failed";
  }
  return result > 0;
}

}  // namespace farseal::fabric
