#include "unikernel/process/loader.h"

#include <cpuid.h>
#include <elf.h>

#include <utility>

#include "unikernel/machine/cpu.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/physical.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr u64 position_independent_base = 0x5555'0000'0000;
constexpr u64 stack_top = 0x7fff'ff00'0000;

u64 end_of_program;

struct Loaded {
  u64 entry = 0;
  u64 segment_table = 0;
  u64 segment_count = 0;
  int stack_protection = PROT_READ | PROT_WRITE;
};

void require(bool condition, const char* fault) {
  if (!condition) stop(Text("cannot load the program: ", fault));
}

// Text and constants are mapped where they lie in the image, initialised data is a local copy, and the rest
// of a segment is anonymous, so far.
void load_segment(const Elf64_Phdr& segment, std::span<const u8> file, u64 base) {
  require(segment.p_filesz <= segment.p_memsz &&
              fits_within(segment.p_offset, segment.p_filesz, file.size()) &&
              segment.p_offset % page_bytes == segment.p_vaddr % page_bytes,
          "a segment does not match the file");
  require(fits_within(segment.p_vaddr, segment.p_memsz, highest_mapping - base) &&
              base + segment.p_vaddr >= lowest_mapping,
          "a segment lies outside the address space");
  require(regions().has_room(), "it has too many segments");
  const int protection = ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) |
                         ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  const u64 start = round_down(base + segment.p_vaddr, page_bytes);
  const u64 data_end = base + segment.p_vaddr + segment.p_filesz;
  const u64 local_end = segment.p_filesz == 0 ? start : round_up(data_end, page_bytes);
  const u64 end = round_up(base + segment.p_vaddr + segment.p_memsz, page_bytes);

  if (local_end > start) map_region({start, local_end, protection, false});
  for (u64 address = start; address < local_end; address += page_bytes) {
    const u8* page = &file[round_down(segment.p_offset, page_bytes) + (address - start)];
    const u64 data_bytes = std::min<u64>(page_bytes, data_end - address);
    if ((protection & PROT_WRITE) != 0 || data_bytes < page_bytes) {
      page = static_cast<u8*>(__builtin_memcpy(allocate_pages(1), page, data_bytes));
    }
    map_page(address, page, protection);
  }
  if (end > local_end) map_region({local_end, end, protection});
  end_of_program = std::max(end_of_program, end);
}

Loaded load_segments(std::span<const u8> file) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(file.data());
  require(file.size() >= sizeof(header) && __builtin_memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
              header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_X86_64 &&
              (header.e_type == ET_EXEC || header.e_type == ET_DYN),
          "it is not an x86-64 ELF program");
  require(header.e_phentsize == sizeof(Elf64_Phdr) && header.e_phoff % alignof(Elf64_Phdr) == 0 &&
              fits_within(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr), file.size()),
          "its segment table is damaged");

  const u64 base = header.e_type == ET_DYN ? position_independent_base : 0;
  Loaded loaded{.entry = base + header.e_entry, .segment_count = header.e_phnum};
  require(loaded.entry < program_end, "its entry point lies outside the address space");
  for (const Elf64_Phdr& segment :
       std::span(reinterpret_cast<const Elf64_Phdr*>(file.data() + header.e_phoff), header.e_phnum)) {
    require(segment.p_type != PT_INTERP, "it is dynamically linked");
    if (segment.p_type == PT_GNU_STACK && (segment.p_flags & PF_X) != 0) loaded.stack_protection |= PROT_EXEC;
    if (segment.p_type != PT_LOAD) continue;
    load_segment(segment, file, base);
    if (header.e_phoff - segment.p_offset < segment.p_filesz) {
      loaded.segment_table = base + segment.p_vaddr + (header.e_phoff - segment.p_offset);
    }
  }
  return loaded;
}

u64 cpu_features() {
  std::array<u32, 4> registers{};
  __cpuid(1, registers[0], registers[1], registers[2], registers[3]);
  return registers[3];
}

// Returns the stack pointer, which points at argc.
u64 build_stack(const Payload& payload, const Loaded& loaded) {
  map_region({stack_top - main_stack_bytes, stack_top, loaded.stack_protection});
  const auto put = [](u64 address, std::span<const std::byte> bytes) {
    require(copy_to_program(address, bytes.data(), bytes.size()), "its arguments do not fit on the stack");
    return address;
  };
  std::array<u8, 16> seed{};
  fill_random(seed);
  const u64 strings = put(stack_top - payload.strings_bytes, std::as_bytes(payload.strings()));
  const u64 random = put(strings - seed.size(), std::as_bytes(std::span(seed)));

  const auto auxiliary = std::to_array<std::array<u64, 2>>({{AT_PHDR, loaded.segment_table},
                                                            {AT_PHENT, sizeof(Elf64_Phdr)},
                                                            {AT_PHNUM, loaded.segment_count},
                                                            {AT_PAGESZ, page_bytes},
                                                            {AT_ENTRY, loaded.entry},
                                                            {AT_HWCAP, cpu_features()},
                                                            {AT_CLKTCK, 100},
                                                            {AT_SECURE, 0},
                                                            {AT_RANDOM, random},
                                                            {AT_EXECFN, strings},
                                                            {AT_NULL, 0}});
  const u64 words = u64{payload.argument_count} + payload.variable_count + 3;
  const u64 bottom = round_down(random - sizeof(auxiliary) - words * sizeof(u64), 16);
  u64 next = bottom;
  const auto push = [&](u64 word) {
    put(std::exchange(next, next + sizeof(word)), std::as_bytes(std::span(&word, 1)));
  };

  push(payload.argument_count);
  size_t offset = 0;
  for (const u32 count : {payload.argument_count, payload.variable_count}) {
    for (u32 index = 0; index < count; ++index) {
      push(strings + offset);
      while (offset < payload.strings_bytes && payload.strings()[offset++] != 0) continue;
    }
    push(0);
  }
  put(next, std::as_bytes(std::span(auxiliary)));
  return bottom;
}

}  // namespace

void load_program(const Payload& payload, TrapFrame& frame) {
  constexpr u64 interrupts_enabled = 0x202;
  constexpr size_t mxcsr_offset = 24;
  constexpr u32 default_mxcsr = 0x1f80;

  const Loaded loaded = load_segments(payload.program());
  frame.rsp = build_stack(payload, loaded);
  frame.rip = loaded.entry;
  frame.cs = code_selector;
  frame.ss = data_selector;
  frame.rflags = interrupts_enabled;
  // The rest of an all-zero XSAVE area means "as at reset".
  __builtin_memcpy(&frame.vector_state[mxcsr_offset], &default_mxcsr, sizeof(default_mxcsr));
}

u64 heap_start() { return end_of_program; }

}  // namespace farseal::kernel
