// An Ethernet card. It is polled; its interrupt only ends a halt or a thread's turn.
#pragma once

#include "unikernel/machine/pci.h"
#include "unikernel/net/mac.h"

namespace farseal::kernel {

inline constexpr size_t largest_frame = 1514;

// All but has_frame() need the network's lock. Only flush() and want_interrupt() touch the card's registers.
class Nic {
 public:
  virtual bool has_frame() const = 0;
  // Empty if it is damaged.
  virtual std::span<const u8> frame() const = 0;
  virtual void release_frame() = 0;

  virtual bool can_transmit() = 0;
  virtual void transmit(std::span<const u8> frame) = 0;
  // Tells the card of the frames released and transmitted.
  virtual void flush() = 0;
  // Raises nic_vector on the first core.
  virtual void want_interrupt(bool wanted) = 0;

  Mac mac{};

 protected:
  ~Nic() = default;
};

// Each starts a card, or returns null if there is none. Stops the kernel if no port has the wanted address.
Nic* find_nic(u32 buses, const std::optional<Mac>& wanted);
Nic* find_virtio_net(u32 buses);

}  // namespace farseal::kernel
