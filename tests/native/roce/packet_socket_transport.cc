// Takes the place of the verbs transport: the kernel's RoCE, on the Linux interface
// FARSEAL_TEST_ROCE_INTERFACE. It has the address FARSEAL_TEST_ROCE_ADDRESS, which Linux must not have, and
// the MAC 02:00:00:00:00:02. Its peer has 02:00:00:00:00:01.
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>

#include <mutex>

#include "base/posix/clock.h"
#include "base/posix/random.h"
#include "fabric/roce/transport.h"

namespace farseal::test {
namespace {

std::mutex device_mutex;

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) posix::fail(name, " is not set");
  return value;
}

class PacketSocket final : roce::Port {
 public:
  struct Locked {
    std::lock_guard<std::mutex> guard{device_mutex};
  };

  PacketSocket() {
    sockaddr_ll link{};
    link.sll_family = AF_PACKET;
    link.sll_protocol = htons(ETH_P_IP);
    link.sll_ifindex = static_cast<int>(if_nametoindex(setting("FARSEAL_TEST_ROCE_INTERFACE")));
    if (link.sll_ifindex == 0) posix::fail("there is no such interface");
    posix::checked(bind(socket_.get(), reinterpret_cast<sockaddr*>(&link), sizeof(link)), "bind to it");
  }

  roce::Device& device() { return device_; }
  static u64 now_ns() { return posix::monotonic_ns(); }
  void flush() {}

  void poll() {
    const Locked locked;
    std::array<u8, ETH_FRAME_LEN> frame{};
    for (ssize_t bytes = 0; (bytes = recv(socket_.get(), frame.data(), frame.size(), MSG_DONTWAIT)) > 0;)
      device_.receive(std::span(frame).first(bytes), now_ns());
    device_.advance(now_ns());
  }

 private:
  roce::Station own() const override { return {{2, 0, 0, 0, 0, 2}, address_}; }
  size_t largest_frame() const override { return ETH_FRAME_LEN; }
  std::optional<roce::Mac> next_hop(u32 /*address*/) override { return roce::Mac{2, 0, 0, 0, 0, 1}; }
  bool can_transmit() override { return true; }
  void transmit(std::span<const u8> frame) override { send(socket_.get(), frame.data(), frame.size(), 0); }

  posix::Descriptor socket_{posix::checked(socket(AF_PACKET, SOCK_RAW, 0), "open a packet socket")};
  u32 address_ = ntohl(inet_addr(setting("FARSEAL_TEST_ROCE_ADDRESS")));
  roce::Device device_{*this, posix::random_value<u64>()};
};

}  // namespace
}  // namespace farseal::test

std::unique_ptr<farseal::fabric::Transport> farseal::fabric::make_verbs_transport(
    const Transport::Settings& /*settings*/) {
  static test::PacketSocket host;
  return std::make_unique<roce::Transport<test::PacketSocket>>(host);
}
