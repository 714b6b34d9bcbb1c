#include "linux/interpose/rebind.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "base/posix/error.h"
#include "linux/interpose/next_definition.h"
#include "linux/page_range.h"

namespace farseal::linux_host {
namespace {

struct Replacement {
  const char* name;
  u64 original;
  u64 ours;
};

// Never freed.
constinit std::atomic<const std::vector<Replacement>*> replacements{nullptr};

// An ELF object in this process.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  u64 base() const { return base_; }
  bool contains(u64 address) const { return segment_of(PT_LOAD, address) != nullptr; }

  // The linker puts the names straight after the symbols.
  std::span<Elf64_Sym> symbols() const { return {table<Elf64_Sym>(DT_SYMTAB), table<Elf64_Sym>(DT_STRTAB)}; }
  const char* name_of(const Elf64_Sym& symbol) const { return table<char>(DT_STRTAB) + symbol.st_name; }
  std::span<Elf64_Rela> relocations(i64 tag, i64 size_tag) const {
    return {table<Elf64_Rela>(tag), value_of(size_tag) / sizeof(Elf64_Rela)};
  }

  // Writes a word of the object, even in a part that is read-only.
  void write(u64& word, u64 value) const {
    const auto address = reinterpret_cast<u64>(&word);
    const Elf64_Phdr* sealed = segment_of(PT_GNU_RELRO, address);
    // The loader seals whole pages only.
    const bool is_sealed =
        sealed != nullptr && address < round_down(base_ + sealed->p_vaddr + sealed->p_memsz, page_bytes);
    const u32 flags = is_sealed ? PF_R : segment_of(PT_LOAD, address)->p_flags;
    const int protection =
        PROT_READ | ((flags & PF_X) != 0 ? PROT_EXEC : 0) | ((flags & PF_W) != 0 ? PROT_WRITE : 0);
    u8* page = PageRange::of(address, 1).start();
    posix::checked(mprotect(page, page_bytes, protection | PROT_WRITE),
                   "bind the program to libfarseal's calls");
    __atomic_store_n(&word, value, __ATOMIC_RELAXED);
    mprotect(page, page_bytes, protection);
  }

 private:
  const Elf64_Phdr* segment_of(u32 type, u64 address) const {
    const auto found = std::ranges::find_if(segments_, [&](const Elf64_Phdr& segment) {
      return segment.p_type == type && address - base_ - segment.p_vaddr < segment.p_memsz;
    });
    return found != segments_.end() ? &*found : nullptr;
  }

  u64 value_of(i64 tag) const {
    const auto dynamic = std::ranges::find(segments_, PT_DYNAMIC, &Elf64_Phdr::p_type);
    if (dynamic == segments_.end()) return 0;
    const auto* entry = reinterpret_cast<const Elf64_Dyn*>(base_ + dynamic->p_vaddr);
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  }

  // The loader has added the base already, unless the dynamic section is read-only.
  template <typename Entry>
  Entry* table(i64 tag) const {
    const u64 value = value_of(tag);
    return reinterpret_cast<Entry*>(value < base_ ? value + base_ : value);
  }

  u64 base_;
  std::span<const Elf64_Phdr> segments_;
};

// No object is unloaded while visit(object) runs.
template <typename Visit>
void for_each_object(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* erased) {
        (*static_cast<Visit*>(erased))(LoadedObject(*info));
        return 0;
      },
      &visit);
}

LoadedObject object_with(const void* address) {
  std::optional<LoadedObject> found;
  for_each_object([&](const LoadedObject& object) {
    if (object.contains(reinterpret_cast<u64>(address))) found = object;
  });
  return found.value();
}

bool is_defined_function(const Elf64_Sym& symbol) {
  return ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF;
}

void rebind_references(const LoadedObject& object, const std::vector<Replacement>& all) {
  for (const auto& [tag, size_tag] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    for (const Elf64_Rela& relocation : object.relocations(tag, size_tag)) {
      const u64 type = ELF64_R_TYPE(relocation.r_info);
      if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT && type != R_X86_64_64) continue;
      u64& word = *reinterpret_cast<u64*>(object.base() + relocation.r_offset);
      const auto found = std::ranges::find(all, word, &Replacement::original);
      if (found != all.end()) object.write(word, found->ours);
    }
  }
}

void rebind() {
  void* handle = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);
  const LoadedObject c_library = object_with(dlsym(handle, "read"));
  const LoadedObject own = object_with(&replacements);
  auto& all = *new std::vector<Replacement>;
  for (const Elf64_Sym& symbol : own.symbols()) {
    if (!is_defined_function(symbol)) continue;
    const char* name = own.name_of(symbol);
    const void* original = dlsym(handle, name);
    // Otherwise we are in front already, or another library is, which must keep its place.
    if (original != nullptr && original == dlsym(RTLD_DEFAULT, name))
      all.push_back({name, reinterpret_cast<u64>(original), own.base() + symbol.st_value});
  }
  replacements = &all;
  if (all.empty()) return;

  // First for every look-up from now on, and then for those that have been made.
  for (Elf64_Sym& symbol : c_library.symbols()) {
    const auto found = std::ranges::find(all, c_library.base() + symbol.st_value, &Replacement::original);
    if (is_defined_function(symbol) && found != all.end())
      c_library.write(symbol.st_value, found->ours - c_library.base());
  }
  for_each_object([&](const LoadedObject& object) {
    if (object.base() != own.base() && object.base() != c_library.base()) rebind_references(object, all);
  });
}

}  // namespace

void* next_definition(const char* name) {
  // glibc keeps an older kind of condition variable under the same names, which dlsym() gave before 2.36.
  void* found =
      std::string_view(name).starts_with("pthread_cond_") ? dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2") : nullptr;
  if (found == nullptr) found = dlsym(RTLD_NEXT, name);
  if (const std::vector<Replacement>* all = replacements) {
    const auto same = std::ranges::find(*all, std::string_view(name), &Replacement::name);
    if (same != all->end()) return reinterpret_cast<void*>(same->original);
  }
  return found;
}

void stand_in_front_of_c_library() {
  static std::once_flag once;
  std::call_once(once, rebind);
}

}  // namespace farseal::linux_host
