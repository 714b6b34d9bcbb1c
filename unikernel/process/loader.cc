#include "unikernel/process/loader.h"

#include "unikernel/memory/address_space.h"
#include "unikernel/memory/program_memory.h"

namespace farseal::kernel {
namespace {

class PagedContents final : public Contents {
 public:
  explicit PagedContents(FilePages& pages) : pages_(pages) {}

  u64 size() const override { return pages_.size(); }
  bool read(u64 offset, std::span<u8> bytes) override { return pages_.read(offset, bytes) == bytes.size(); }

 private:
  FilePages& pages_;
};

}  // namespace

i64 read_elf(RegularFile& file, std::string_view path, ElfFile& elf, Text& fault) {
  PagedContents contents(file.pages);
  const char* wrong = elf.read(contents);
  if (wrong != nullptr) fault = Text(path, ": ", wrong);
  return wrong != nullptr ? -ENOEXEC : 0;
}

void map_elf(RegularFile& file, const ElfFile& elf, u64 base) {
  static constexpr std::array<u8, page_bytes> zeros{};
  for (const Elf64_Phdr& segment : elf.segments()) {
    const std::optional<Placement> place = place_segment(segment, base);
    if (!place) continue;
    if (place->file_end > place->start) {
      map_region({.start = place->start,
                  .end = place->file_end,
                  .protection = place->protection,
                  .file = &file.pages,
                  .file_origin = place->file_origin});
    }
    // As on Linux, a read-only segment keeps whatever follows in the file.
    (void)copy_to_program(place->zeros_start, zeros.data(), place->file_end - place->zeros_start);
    if (place->end > place->file_end) map_region({place->file_end, place->end, place->protection});
  }
}

}  // namespace farseal::kernel
