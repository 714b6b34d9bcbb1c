#include "unikernel/machine/multiboot.h"

#include "unikernel/memory/page_table.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

// Both versions have the same entry: start, bytes, type.
void add_ram(const u8* entry, BootFacts& facts) {
  constexpr u32 usable = 1;
  const Range range{load<u64>(entry), load<u64>(entry) + load<u64>(entry + 8)};
  Range& smallest =
      *std::ranges::min_element(facts.ram, {}, [](Range each) { return each.end - each.start; });
  if (load<u32>(entry + 16) == usable && range.end - range.start > smallest.end - smallest.start)
    smallest = range;
}

void take_command_line(u8* original, bool starts_with_file_name, BootFacts& facts) {
  std::string_view text(reinterpret_cast<const char*>(original));
  const size_t whole_bytes = text.size();
  if (starts_with_file_name) take_until(text, ' ');
  if (text.size() > facts.command_line.size()) stop(Text("the kernel's command line is too long"));
  std::ranges::copy(text, facts.command_line.begin());
  facts.command_line_bytes = text.size();
  wipe(original, whole_bytes);
}

void read_version_1(const u8* information, BootFacts& facts) {
  constexpr u32 has_command_line = 1 << 2;
  if ((load<u32>(information) & has_command_line) != 0)
    take_command_line(direct(load<u32>(information + 16)), true, facts);
  const u8* map = direct(load<u32>(information + 48));
  for (u32 offset = 0; offset < load<u32>(information + 44); offset += 4 + load<u32>(map + offset))
    add_ram(map + offset + 4, facts);
}

void read_version_2(u8* information, BootFacts& facts) {
  enum Tag : u32 { last = 0, command_line = 1, module = 3, memory_map = 6, old_acpi = 14, new_acpi = 15 };
  for (u8* tag = information + 8; load<u32>(tag) != last; tag += round_up(load<u32>(tag + 4), 8)) {
    const u32 type = load<u32>(tag);
    const u32 bytes = load<u32>(tag + 4);
    if (type == command_line) take_command_line(tag + 8, false, facts);
    if (type == module) facts.module = {load<u32>(tag + 8), load<u32>(tag + 12)};
    if (type == new_acpi || (type == old_acpi && facts.acpi_root[0] == 0))
      std::copy_n(tag + 8, std::min<size_t>(bytes - 8, facts.acpi_root.size()), facts.acpi_root.begin());
    for (u32 offset = 16; type == memory_map && offset < bytes; offset += load<u32>(tag + 8))
      add_ram(tag + offset, facts);
  }
}

}  // namespace

void read_multiboot(u32 magic, u64 information, BootFacts& facts) {
  constexpr u32 version_2 = 0x36d76289;
  if (magic == version_2) {
    read_version_2(direct(information), facts);
  } else {
    read_version_1(direct(information), facts);
  }
  std::ranges::sort(facts.ram, {}, &Range::start);
}

}  // namespace farseal::kernel
