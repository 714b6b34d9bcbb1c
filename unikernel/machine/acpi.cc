#include "unikernel/machine/acpi.h"

#include "unikernel/memory/page_table.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr size_t header_bytes = 36;

Acpi found;

bool is_named(const u8* bytes, std::string_view name) { return std::equal(name.begin(), name.end(), bytes); }

std::span<const u8> table_at(u64 address) {
  extend_direct_map(address, address + header_bytes);
  const u32 bytes = load<u32>(direct(address + 4));
  extend_direct_map(address, address + bytes);
  return {direct(address), bytes};
}

const u8* find_root_in_bios() {
  for (u64 address = 0xe'0000; address < mib; address += 16) {
    if (is_named(direct(address), "RSD PTR ")) return direct(address);
  }
  return nullptr;
}

void read_cores(std::span<const u8> table) {
  enum Type : u8 { local_apic = 0, local_x2apic = 9 };
  for (size_t offset = 44; offset + 8 <= table.size() && table[offset + 1] != 0;
       offset += table[offset + 1]) {
    const u8* entry = &table[offset];
    if (entry[0] != local_apic && entry[0] != local_x2apic) continue;
    const u32 id = entry[0] == local_apic ? entry[3] : load<u32>(entry + 4);
    const bool enabled = (entry[entry[0] == local_apic ? 4 : 8] & 1) != 0;
    const auto known = std::span(found.apic_ids).first(found.core_count);
    if (enabled && known.size() < max_cores && std::ranges::find(known, id) == known.end())
      found.apic_ids[found.core_count++] = id;
  }
}

// The package for the "soft off" state has a fixed form, which spares us an interpreter.
void read_power_off(std::span<const u8> code) {
  constexpr u8 byte_prefix = 0x0a;
  constexpr u16 sleep_now = 1 << 13;
  for (size_t offset = header_bytes; offset + 12 <= code.size(); ++offset) {
    if (!is_named(&code[offset], "_S5_\x12")) continue;
    const u8* element = &code[offset + 7 + (code[offset + 5] >> 6)];
    found.power_off_value = (element[element[0] == byte_prefix ? 1 : 0] & 7) << 10 | sleep_now;
    return;
  }
}

void read_fixed_hardware(std::span<const u8> table) {
  found.power_port = load<u32>(&table[64]);
  found.timer_port = load<u32>(&table[76]);
  const u64 wide_address = table.size() >= 148 ? load<u64>(&table[140]) : 0;
  read_power_off(table_at(wide_address != 0 ? wide_address : load<u32>(&table[40])));
}

}  // namespace

void read_acpi(const BootFacts& facts) {
  const u8* root = facts.acpi_root[0] != 0 ? facts.acpi_root.data() : find_root_in_bios();
  if (root == nullptr) return;
  const bool wide = root[15] >= 2 && load<u64>(root + 24) != 0;
  const std::span<const u8> index = table_at(wide ? load<u64>(root + 24) : load<u32>(root + 16));
  for (size_t offset = header_bytes; offset < index.size(); offset += wide ? 8 : 4) {
    const u64 address = wide ? load<u64>(&index[offset]) : load<u32>(&index[offset]);
    if (address == 0) continue;
    const std::span<const u8> table = table_at(address);
    if (is_named(table.data(), "APIC")) read_cores(table);
    if (is_named(table.data(), "FACP")) read_fixed_hardware(table);
  }
}

const Acpi& acpi() { return found; }

}  // namespace farseal::kernel
