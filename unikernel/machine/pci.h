// PCI devices, as the firmware has set them up.
#pragma once

#include <optional>

#include "base/bytes.h"

namespace farseal::kernel {

class PciDevice {
 public:
  // The address is the configuration port's: 1 << 31 | bus << 16 | slot << 11 | function << 8.
  explicit PciDevice(u32 address) : address_(address) {}
  static PciDevice in_slot(u32 slot) { return PciDevice(1U << 31 | slot << 11); }  // of the first bus
  // An identity is the device's number and then its vendor's. The first `skipped` that match are passed over.
  static std::optional<PciDevice> find(std::span<const u32> identities, u32 buses, u32 skipped = 0);

  u32 read(u32 offset) const;
  void write(u32 offset, u32 value) const;

  // Lets it answer at its addresses, and no more: firmware may have left it with transfers to RAM queued.
  void enable_registers() const;
  // Lets it answer at its addresses and reach RAM through every bridge on the way. Turns off its interrupt
  // line, and its link's power saving (ASPM), which hangs some cards and delays the first frame after a
  // pause.
  void enable() const;
  // Whether the firmware has given that base address register a place that map() can reach.
  bool is_mappable(u32 bar, u64 bytes) const;
  // Maps so many bytes of what a base address register points to.
  u8* map(u32 bar, u64 bytes, bool is_ram = false) const;
  // The offset of the next capability of that kind, or 0.
  u32 find_capability(u8 kind, u32 after = 0) const;
  // Each sends the device's first interrupt to this core, and is false if the device has no such thing or
  // cannot reach this core.
  bool use_msi(u8 vector) const;
  bool use_msix(u8 vector) const;

 private:
  template <typename Predicate>
  static std::optional<PciDevice> find_if(u32 buses, Predicate is_wanted);
  u64 base_address(u32 bar) const;
  // None on a root bus.
  std::optional<PciDevice> upstream_bridge() const;

  u32 address_;
};

}  // namespace farseal::kernel
