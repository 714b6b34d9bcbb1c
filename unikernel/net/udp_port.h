// A bound port of UDP or UDP-Lite, with the datagrams that it has received. All of this needs the network's
// lock.
#pragma once

#include "unikernel/net/ports.h"
#include "unikernel/net/stack.h"
#include "unikernel/support/heap.h"

namespace farseal::kernel {

// Its owner closes it.
class UdpPort {
 public:
  struct Datagram : OnHeap {
    IpEndpoint sender() const { return {header.source, senders_port}; }

    IpHeader header;
    u16 senders_port = 0;
    Buffer bytes;
    Link<Datagram> link;
  };

  // The claim is held, and outlives the port.
  void open(PortClaim& claim, Observer* observer = nullptr);
  void close();

  // A datagram that finds no room is lost, as it might be further on. A source of any is chosen by the route.
  // The caller flushes the frames.
  void send(IpHeader header, u16 remote_port, std::span<const u8> bytes);
  // Null if there is none. It stays put until pop(), even without the lock.
  const Datagram* peek() const { return queue_.front(); }
  void pop();
  u64 ever_received() const { return ever_received_; }

  static void receive(const Packet& packet, u64 now_ns);
  static void hear_unreachable(Protocol protocol, const IpEndpoint& local, const IpEndpoint& remote,
                               int error);

  size_t capacity_bytes = 0;
  // UDP-Lite's checksums cover so many bytes of what is sent, and must cover so many of what is received. 0
  // is all.
  size_t sent_coverage = 0;
  std::optional<size_t> least_coverage;
  bool hears_all_errors = false;  // and not only its peer's refusals
  int error = 0;

 private:
  // False if nobody has the port.
  static bool deliver(const IpHeader& header, u16 from, u16 to, const UdpContents& contents);
  void enqueue(const IpHeader& header, u16 from, const UdpContents& contents);

  PortClaim* claim_ = nullptr;
  Observer* observer_ = nullptr;
  List<Datagram> queue_;
  size_t held_bytes_ = 0;
  u64 ever_received_ = 0;
};

}  // namespace farseal::kernel
