// The kernel's NIC as a RoCE device.
#pragma once

#include "fabric/roce/device.h"
#include "unikernel/net/card.h"
#include "unikernel/net/ports.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {

class RoceHost final : roce::Port, RoceHandler {
 public:
  using Locked = NetworkLocked;

  // The first call takes RoCE's port, and must come before the program starts.
  static RoceHost& open();

  roce::Device& device() { return device_; }
  static u64 now_ns();
  static void poll();
  void flush();

 private:
  RoceHost();

  roce::Station own() const override;
  size_t largest_frame() const override;
  std::optional<Mac> next_hop(u32 address) override;
  bool can_transmit() override;
  void transmit(std::span<const u8> frame) override;

  void receive(std::span<const u8> frame, u64 now_ns) override;
  void keep_time(u64 now_ns) override;

  PortClaim claim_;
  roce::Device device_;
};

}  // namespace farseal::kernel
