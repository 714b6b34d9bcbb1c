// The registers of one port of an Intel gigabit card. Two families are known, which Linux calls e1000e and
// igb.
#pragma once

#include "unikernel/net/nic.h"

namespace farseal::kernel {

class IntelPort {
 public:
  // A card has up to four ports, and a machine may have several cards. The places after the last are empty.
  using List = std::array<std::optional<IntelPort>, 16>;
  // The e1000e ports come first, and each family is in the order of the buses.
  static List find_all(u32 buses);
  // The first port of all, if none has a link after some seconds. The list must not be empty.
  static const IntelPort& first_with_link(const List& ports);

  // Resets the port, and starts it on two rings of 16-byte descriptors, at these physical addresses. Received
  // frames are described in the advanced layout by igb and in the legacy one by e1000e, in buffers of 2 KiB.
  void start(u64 receive_ring, u64 transmit_ring, u32 descriptors) const;
  Mac mac() const;
  bool is_igb() const { return is_igb_; }

  void set_receive_tail(u32 index) const;
  void set_transmit_tail(u32 index) const;
  void want_interrupt(bool wanted) const;

 private:
  explicit IntelPort(const PciDevice& device);

  volatile u32& at(u32 offset) const { return *reinterpret_cast<volatile u32*>(registers_ + offset); }
  bool has_link() const;
  void bring_link_up() const;
  bool change_shared_claims(u32 unless_held, u32 taken, u32 given_up) const;
  void negotiate_link() const;
  void reset() const;
  void place_ring(u32 first_register, u64 address, u32 descriptors) const;
  void start_e1000e_queues() const;
  void start_igb_queues() const;

  PciDevice device_;
  u8* registers_;
  bool is_igb_;
  u32 receive_queue_;  // the offsets of the queues' first registers
  u32 transmit_queue_;
};

Nic& start_intel_card(const IntelPort& port);

}  // namespace farseal::kernel
