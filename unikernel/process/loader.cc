#include "unikernel/process/loader.h"

#include <climits>

#include "unikernel/memory/address_space.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u64 largest_span = u64{1} << 44;
constexpr size_t most_segments = 1024;

int protection_of(const Elf64_Phdr& segment) {
  return ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

}  // namespace

const char* ElfFile::read(RegularFile& file) {
  file_ = &file;
  if (file.pages.read(0, bytes_of(header_)) != sizeof(header_) ||
      __builtin_memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0 || header_.e_ident[EI_CLASS] != ELFCLASS64 ||
      header_.e_machine != EM_X86_64 || (header_.e_type != ET_EXEC && header_.e_type != ET_DYN)) {
    return "it is not an x86-64 ELF program";
  }
  if (header_.e_phentsize != sizeof(Elf64_Phdr) || header_.e_phnum > most_segments ||
      !segments_.resize(header_.e_phnum * sizeof(Elf64_Phdr)) ||
      file.pages.read(header_.e_phoff, segments_.bytes()) != segments_.size()) {
    return "its segment table is damaged";
  }
  for (const Elf64_Phdr& segment : segments()) {
    if (const char* fault = check_segment(segment)) return fault;
  }
  return header_.e_entry < end_ ? nullptr : "its entry point lies outside its segments";
}

const char* ElfFile::check_segment(const Elf64_Phdr& segment) {
  if (segment.p_type == PT_INTERP) {
    const bool is_whole = segment.p_filesz - 2 < PATH_MAX && interpreter_.resize(segment.p_filesz - 1) &&
                          file_->pages.read(segment.p_offset, interpreter_.bytes()) == interpreter_.size();
    return is_whole ? nullptr : "the name of its interpreter is damaged";
  }
  if (segment.p_type != PT_LOAD) return nullptr;
  if (segment.p_filesz > segment.p_memsz || segment.p_offset % page_bytes != segment.p_vaddr % page_bytes ||
      (segment.p_filesz != 0 && !fits_within(segment.p_offset, segment.p_filesz, file_->pages.size()))) {
    return "a segment does not match the file";
  }
  if (!fits_within(segment.p_vaddr, segment.p_memsz,
                   is_position_independent() ? largest_span : highest_mapping) ||
      (!is_position_independent() && segment.p_vaddr < lowest_mapping)) {
    return "a segment lies outside the address space";
  }
  end_ = std::max(end_, round_up(segment.p_vaddr + segment.p_memsz, page_bytes));
  return nullptr;
}

int ElfFile::stack_protection() const {
  const auto stack = std::ranges::find(segments(), u32{PT_GNU_STACK}, &Elf64_Phdr::p_type);
  return PROT_READ | PROT_WRITE | (stack != segments().end() ? protection_of(*stack) : 0);
}

u64 ElfFile::segment_table() const {
  for (const Elf64_Phdr& segment : segments()) {
    if (segment.p_type == PT_LOAD && header_.e_phoff - segment.p_offset < segment.p_filesz)
      return segment.p_vaddr + (header_.e_phoff - segment.p_offset);
  }
  return 0;
}

void ElfFile::map(u64 base) const {
  static constexpr std::array<u8, page_bytes> zeros{};
  for (const Elf64_Phdr& segment : segments()) {
    if (segment.p_type != PT_LOAD) continue;
    const u64 address = base + segment.p_vaddr;
    const u64 start = round_down(address, page_bytes);
    const u64 data_end = address + segment.p_filesz;
    const u64 file_end = segment.p_filesz == 0 ? start : round_up(data_end, page_bytes);
    const u64 end = round_up(address + segment.p_memsz, page_bytes);
    const int protection = protection_of(segment);
    if (file_end > start) {
      map_region({.start = start,
                  .end = file_end,
                  .protection = protection,
                  .file = &file_->pages,
                  .file_origin = address - segment.p_offset});
      // As on Linux, a read-only segment keeps whatever follows in the file.
      if (segment.p_memsz > segment.p_filesz)
        (void)copy_to_program(data_end, zeros.data(), file_end - data_end);
    }
    if (end > file_end) map_region({file_end, end, protection});
  }
}

}  // namespace farseal::kernel
