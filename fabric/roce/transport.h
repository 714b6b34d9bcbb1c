// rdma:// for a compute node that has only an Ethernet card.
#pragma once

#include <netinet/in.h>

#include <bit>

#include "base/posix/error.h"
#include "fabric/channel.h"
#include "fabric/roce/device.h"

namespace farseal::roce {

// The owner of the card and its device. Only the holder of a `Locked` may use the device, or call flush().
template <typename Host>
concept IsHost = requires(Host& host) {
  typename Host::Locked;
  { host.device() } -> std::same_as<Device&>;
  { host.now_ns() } -> std::same_as<u64>;
  host.poll();   // gives the device what has arrived, advances it, and flushes
  host.flush();  // tells the card of the frames transmitted, and takes note of the device's due_ns()
};

template <IsHost Host>
class Channel final : public fabric::Channel {
 public:
  static_assert(depth <= Requester::depth && secure::sealed_bytes <= Requester::longest_work);

  Channel(Host& host, const Call& call) : host_(host) {
    const Locked locked;
    connection_.emplace(host_.device(), call);
    host_.flush();
  }

  ~Channel() override {
    {
      const Locked locked;
      connection_.reset();
      host_.flush();
    }
    host_.poll();  // which sends the farewell
  }

  void await_answer(const posix::Deadline& deadline) {
    constexpr u64 look_every_ns = 200'000;
    for (;;) {
      host_.poll();
      const char* delay = look();
      if (fault_ != nullptr) posix::fail(fault_);
      if (delay == nullptr) return;
      if (deadline.left_ms() == 0) posix::fail(delay);
      try {
        deadline.pause(look_every_ns);
      } catch (const std::runtime_error&) {
        if (deadline.left_ms() != 0) throw;
      }
    }
  }

  bool likes_batches() const override { return true; }

  void start(const fabric::Transfer& transfer) override {
    const Locked locked;
    if (transfer.key != nullptr) connection_->break_with("a transfer had a key that the NIC cannot use");
    connection_->requester()->start({transfer.id, transfer.reading, transfer.local, transfer.length,
                                     transfer.remote.address, transfer.remote.key});
    fault_ = connection_->fault();
  }

  void flush() override {
    const Locked locked;
    connection_->flush(host_.now_ns());
    host_.flush();
  }

  std::optional<Done> poll() override {
    host_.poll();
    // Cores that took the lock only to look would keep it from the one that has frames to receive.
    if (!connection_->requester()->has_news()) return std::nullopt;
    const Locked locked;
    fault_ = connection_->fault();
    const std::optional<u64> id = connection_->requester()->take_finished();
    return id ? std::optional(Done{*id}) : std::nullopt;
  }

  const char* fault() const override { return fault_; }

  void abandon() override {
    const Locked locked;
    connection_->break_with("the connection was abandoned");
    fault_ = connection_->fault();
  }

 private:
  using Locked = typename Host::Locked;

  // Why the connection is not open yet, or null.
  const char* look() {
    const Locked locked;
    fault_ = connection_->fault();
    return connection_->requester() != nullptr ? nullptr : connection_->delay();
  }

  Host& host_;
  std::optional<Connection> connection_;
  const char* fault_ = nullptr;  // a copy of the connection's, which needs no lock
};

template <IsHost Host>
class Transport final : public fabric::Transport {
 public:
  explicit Transport(Host& host) : host_(host) {}

  Capabilities capabilities() const override {
    return {.allocates_by_chains = false, .binds_per_connection = true};
  }

  std::unique_ptr<fabric::Channel> connect(const fabric::Dial& dial) override {
    const auto& node = reinterpret_cast<const sockaddr_in&>(dial.address.storage);
    if (node.sin_family != AF_INET) posix::fail("RoCE without an RDMA card needs an IPv4 address");
    Call call{.address = std::bit_cast<Big<4>>(node.sin_addr),
              .port = static_cast<u16>(std::bit_cast<Big<2>>(node.sin_port)),
              .answer = dial.answer};
    copy_bytes(wire::bytes_of(dial.ticket), call.offer.data());
    auto channel = std::make_unique<Channel<Host>>(host_, call);
    channel->await_answer(dial.deadline);
    return channel;
  }

 private:
  static_assert(sizeof(wire::Ticket) <= sizeof(cm::Offer));

  Host& host_;
};

}  // namespace farseal::roce
