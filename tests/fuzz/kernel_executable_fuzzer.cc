// Whatever a file holds, a program that is accepted lies within its file and the program's addresses.
#include "tests/fuzz/input.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/process/executable.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

using fuzz::require;

class Bytes final : public Contents {
 public:
  explicit Bytes(std::span<const u8> file) : file_(file) {}

  u64 size() const override { return file_.size(); }
  bool read(u64 offset, std::span<u8> bytes) override {
    if (!fits_within(offset, bytes.size(), size())) return false;
    copy_bytes(file_.subspan(offset, bytes.size()), bytes.data());
    return true;
  }

 private:
  std::span<const u8> file_;
};

void check_script(std::string_view start) {
  const std::optional<Script> script = parse_script(start);
  if (!script) return;
  require(script->interpreter.find_first_of(std::string_view(" \t\n\0", 4)) == std::string_view::npos);
  require(script->argument.find_first_of(std::string_view("\n\0", 2)) == std::string_view::npos);
}

void check_placements(const ElfFile& elf, u64 base, u64 file_bytes) {
  require(base % page_bytes == 0 && fits_within(base, elf.end(), highest_mapping) && elf.entry() < elf.end());
  for (const Elf64_Phdr& segment : elf.segments()) {
    const std::optional<Placement> place = place_segment(segment, base);
    if (!place) continue;
    require((place->start | place->file_end | place->end | place->file_origin) % page_bytes == 0);
    require(lowest_mapping <= place->start && place->start < place->end && place->end <= base + elf.end());
    require(place->start <= place->zeros_start && place->file_end - place->zeros_start < page_bytes);
    require(place->file_end <= place->end);
    if (place->file_end == place->start) continue;
    require(fits_within(place->start - place->file_origin, place->file_end - place->start,
                        round_up(file_bytes, page_bytes)));
  }
}

void examine(std::span<const u8> file) {
  check_script(prefix_of({reinterpret_cast<const char*>(file.data()), file.size()}, script_start_bytes));
  Bytes contents(file);
  ElfFile elf;
  if (elf.read(contents) != nullptr) return;
  require(elf.interpreter().find('\0') == std::string_view::npos);
  require(elf.segment_table() < elf.end() && elf.stack_protection() != 0);
  for (const u64 base : {elf.base_as_program(), elf.base_as_interpreter()})
    check_placements(elf, base, file.size());
}

}  // namespace
}  // namespace farseal::kernel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::kernel::examine({data, size});
  return 0;
}
