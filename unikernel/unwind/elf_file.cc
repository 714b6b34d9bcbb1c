#include "unikernel/unwind/elf_file.h"

#include <algorithm>

namespace farseal::unwind {
namespace {

constexpr size_t longest_name = 1024;

// It ends at anything unprintable too, which keeps a damaged file's control characters off the terminal.
std::string_view name_at(const Cursor& strings, u64 offset) {
  const std::span<const u8> text = strings.from(offset).rest();
  size_t length = 0;
  while (length < text.size() && length < longest_name && text[length] >= ' ' && text[length] != 0x7f) {
    ++length;
  }
  return {reinterpret_cast<const char*>(text.data()), length};
}

bool is_function_covering(const Elf64_Sym& symbol, u64 address) {
  // Assembly often leaves the size out.
  if (address - symbol.st_value >= symbol.st_size && address != symbol.st_value) return false;
  const unsigned type = ELF64_ST_TYPE(symbol.st_info);
  return symbol.st_shndx != SHN_UNDEF && (type == STT_FUNC || type == STT_GNU_IFUNC);
}

}  // namespace

ElfFile::ElfFile(std::span<const u8> bytes) : bytes_(bytes), header_(Cursor(bytes).read<Elf64_Ehdr>()) {
  if (__builtin_memcmp(header_.e_ident, ELFMAG, SELFMAG) != 0 || header_.e_ident[EI_CLASS] != ELFCLASS64) {
    header_ = {};
  }
  // Each frame goes through these tables several times, so a damaged count would be slow.
  const auto keep_to_file = [&](Elf64_Half& count, u64 offset, size_t entry_bytes) {
    count = std::min<size_t>(count, Cursor(bytes).from(offset).rest().size() / entry_bytes);
  };
  keep_to_file(header_.e_phnum, header_.e_phoff, sizeof(Elf64_Phdr));
  keep_to_file(header_.e_shnum, header_.e_shoff, sizeof(Elf64_Shdr));
}

Cursor ElfFile::bytes(u64 offset, u64 size, u64 address) const {
  return Cursor(Cursor(bytes_).from(offset).take(size).rest(), address);
}

Cursor ElfFile::contents(const Elf64_Shdr& header) const {
  return header.sh_type == SHT_NOBITS ? Cursor() : bytes(header.sh_offset, header.sh_size, header.sh_addr);
}

Elf64_Phdr ElfFile::segment_header(size_t index) const {
  return Cursor(bytes_).from(header_.e_phoff + index * sizeof(Elf64_Phdr)).read<Elf64_Phdr>();
}

Elf64_Shdr ElfFile::section_header(size_t index) const {
  if (index >= header_.e_shnum) return {};
  return Cursor(bytes_).from(header_.e_shoff + index * sizeof(Elf64_Shdr)).read<Elf64_Shdr>();
}

std::optional<u64> ElfFile::address_of(u64 offset) const {
  for (size_t index = 0; index < header_.e_phnum; ++index) {
    const Elf64_Phdr header = segment_header(index);
    const u64 within = offset - header.p_offset;
    if (header.p_type == PT_LOAD && within < header.p_filesz) return header.p_vaddr + within;
  }
  return std::nullopt;
}

Cursor ElfFile::bytes_at(u64 address) const {
  for (size_t index = 0; index < header_.e_phnum; ++index) {
    const Elf64_Phdr header = segment_header(index);
    const u64 within = address - header.p_vaddr;
    if (header.p_type == PT_LOAD && within < header.p_filesz) {
      return bytes(header.p_offset + within, header.p_filesz - within, address);
    }
  }
  return {};
}

Cursor ElfFile::segment(u32 type) const {
  for (size_t index = 0; index < header_.e_phnum; ++index) {
    const Elf64_Phdr header = segment_header(index);
    if (header.p_type == type) return bytes(header.p_offset, header.p_filesz, header.p_vaddr);
  }
  return {};
}

Cursor ElfFile::section(std::string_view name) const {
  const Cursor names = contents(section_header(header_.e_shstrndx));
  for (size_t index = 0; index < header_.e_shnum; ++index) {
    const Elf64_Shdr header = section_header(index);
    if (name_at(names, header.sh_name) == name) return contents(header);
  }
  return {};
}

std::optional<Symbol> ElfFile::function_covering(u64 address) const {
  for (const u32 type : {SHT_SYMTAB, SHT_DYNSYM}) {
    for (size_t index = 0; index < header_.e_shnum; ++index) {
      const Elf64_Shdr table = section_header(index);
      if (table.sh_type != type) continue;
      if (const auto symbol = search(table, address)) return symbol;
      break;  // a file has at most one of each
    }
  }
  return std::nullopt;
}

// Of several aliases the shortest is usually the one that people know: `raise`, not `__GI_raise`.
std::optional<Symbol> ElfFile::search(const Elf64_Shdr& table, u64 address) const {
  const Cursor names = contents(section_header(table.sh_link));
  std::optional<Symbol> best;
  for (Cursor symbols = contents(table); !symbols.at_end();) {
    const auto symbol = symbols.read<Elf64_Sym>();
    if (!is_function_covering(symbol, address)) continue;
    const std::string_view name = name_at(names, symbol.st_name);
    if (!name.empty() && (!best || name.size() < best->name.size())) best = Symbol{name, symbol.st_value};
  }
  return best;
}

}  // namespace farseal::unwind
