#include "unikernel/process/executable.h"

#include <sys/mman.h>

#include <climits>

#include "unikernel/memory/address_space.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u64 position_independent_base = 0x5555'0000'0000;
constexpr u64 largest_span = u64{1} << 44;
constexpr size_t most_segments = 1024;

std::string_view trimmed(std::string_view text) {
  const auto is_blank = [](char character) { return character == ' ' || character == '\t'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

int protection_of(const Elf64_Phdr& segment) {
  return ((segment.p_flags & PF_R) != 0 ? PROT_READ : 0) | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
         ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
}

bool takes_memory(const Elf64_Phdr& segment) { return segment.p_type == PT_LOAD && segment.p_memsz != 0; }

}  // namespace

std::optional<Script> parse_script(std::string_view start) {
  if (!start.starts_with("#!")) return std::nullopt;
  std::string_view line = prefix_of(start, std::min(start.find('\n'), start.find('\0')));
  line.remove_prefix(2);
  line = trimmed(line);
  const std::string_view interpreter = prefix_of(line, line.find_first_of(" \t"));
  line.remove_prefix(interpreter.size());
  const bool is_cut_off = static_cast<size_t>(line.data() - start.data()) == script_start_bytes;
  return is_cut_off ? Script{} : Script{interpreter, trimmed(line)};
}

const char* ElfFile::read(Contents& file) {
  if (!file.read(0, bytes_of(header_)) || __builtin_memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0 ||
      header_.e_ident[EI_CLASS] != ELFCLASS64 || header_.e_machine != EM_X86_64 ||
      (header_.e_type != ET_EXEC && header_.e_type != ET_DYN)) {
    return "it is not an x86-64 ELF program";
  }
  if (header_.e_phnum > most_segments) return "it has more than 1,024 segments";
  if (!segments_.resize(header_.e_phnum * sizeof(Elf64_Phdr))) return "the kernel's RAM is short";
  if (header_.e_phentsize != sizeof(Elf64_Phdr) || !file.read(header_.e_phoff, segments_.bytes()))
    return "its segment table is damaged";
  for (const Elf64_Phdr& segment : segments()) {
    const char* fault = segment.p_type == PT_LOAD     ? check_segment(segment, file.size())
                        : segment.p_type == PT_INTERP ? read_interpreter(segment, file)
                                                      : nullptr;
    if (fault != nullptr) return fault;
  }
  return header_.e_entry < end_ ? nullptr : "its entry point lies outside its segments";
}

// As on Linux, the first such segment counts, and the name may be padded with zeros.
const char* ElfFile::read_interpreter(const Elf64_Phdr& segment, Contents& file) {
  if (!interpreter().empty()) return nullptr;
  if (segment.p_filesz > PATH_MAX || !interpreter_.resize(segment.p_filesz) ||
      !file.read(segment.p_offset, interpreter_.bytes()) || !interpreter().ends_with('\0') ||
      interpreter().starts_with('\0')) {
    return "the name of its interpreter is damaged";
  }
  interpreter_.resize(interpreter().find('\0'));
  return nullptr;
}

const char* ElfFile::check_segment(const Elf64_Phdr& segment, u64 file_bytes) {
  if (segment.p_filesz > segment.p_memsz || segment.p_offset % page_bytes != segment.p_vaddr % page_bytes ||
      (segment.p_filesz != 0 && !fits_within(segment.p_offset, segment.p_filesz, file_bytes))) {
    return "a segment does not match the file";
  }
  if (!takes_memory(segment)) return nullptr;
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

u64 ElfFile::base_as_program() const { return is_position_independent() ? position_independent_base : 0; }

u64 ElfFile::base_as_interpreter() const { return is_position_independent() ? highest_mapping - end_ : 0; }

u64 ElfFile::segment_table() const {
  for (const Elf64_Phdr& segment : segments()) {
    if (segment.p_type == PT_LOAD && header_.e_phoff - segment.p_offset < segment.p_filesz)
      return segment.p_vaddr + (header_.e_phoff - segment.p_offset);
  }
  return 0;
}

std::optional<Placement> place_segment(const Elf64_Phdr& segment, u64 base) {
  if (!takes_memory(segment)) return std::nullopt;
  const u64 address = base + segment.p_vaddr;
  const u64 start = round_down(address, page_bytes);
  const u64 data_end = segment.p_filesz == 0 ? start : address + segment.p_filesz;
  const u64 file_end = round_up(data_end, page_bytes);
  return Placement{.start = start,
                   .file_end = file_end,
                   .end = round_up(address + segment.p_memsz, page_bytes),
                   .zeros_start = segment.p_memsz > segment.p_filesz ? data_end : file_end,
                   .file_origin = address - segment.p_offset,
                   .protection = protection_of(segment)};
}

}  // namespace farseal::kernel
