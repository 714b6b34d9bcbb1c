// The little that the kernel takes from the firmware's tables.
#pragma once

#include "unikernel/machine/cpu.h"
#include "unikernel/machine/multiboot.h"

namespace farseal::kernel {

struct Acpi {
  std::array<u32, max_cores> apic_ids;
  size_t core_count;
  u16 timer_port;  // these are 0 if the firmware does not say
  u16 power_port;
  u16 power_off_value;
};

void read_acpi(const BootFacts& facts, PhysicalReader read);
const Acpi& acpi();

}  // namespace farseal::kernel
