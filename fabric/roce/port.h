// What RoCE needs of an Ethernet interface, and the sending of packets through one.
#pragma once

#include "fabric/roce/management.h"

namespace farseal::roce {

class Port {
 public:
  virtual Station own() const = 0;
  // From the destination's MAC to the end of the payload.
  virtual size_t largest_frame() const = 0;
  // The MAC of the next hop to that address, if it is known. If not, the port asks for it.
  virtual std::optional<Mac> next_hop(u32 address) = 0;

  virtual bool can_transmit() = 0;
  // Copies the frame. Whoever called into RoCE tells the card afterwards.
  virtual void transmit(std::span<const u8> frame) = 0;

 protected:
  ~Port() = default;
};

class Sender {
 public:
  explicit Sender(Port& port) : port_(port) {}

  Port& port() const { return port_; }

  // The largest that the port has room for.
  u32 mtu() const {
    u32 mtu = largest_mtu;
    while (mtu > smallest_mtu && mtu + frame_overhead > port_.largest_frame()) mtu /= 2;
    return mtu;
  }

  // These give false if the port has no room now.
  bool send(const Station& to, u32 flow, const Envelope& envelope, std::span<const u8> header,
            std::span<const u8> payload) {
    if (!port_.can_transmit()) return false;
    port_.transmit(build(frame_.data(), port_.own(), to, flow, envelope, header, payload));
    return true;
  }
  bool send(const Station& to, const cm::Message& message) {
    return send(to, cm::queue_pair, {Opcode::datagram, cm::queue_pair, datagrams_++}, bytes_of(cm::Origin()),
                bytes_of(message));
  }

 private:
  Port& port_;
  u32 datagrams_ = 0;
  std::array<u8, largest_mtu + frame_overhead> frame_{};
};

}  // namespace farseal::roce
