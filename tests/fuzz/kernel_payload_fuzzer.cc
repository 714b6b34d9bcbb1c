// Whatever a payload holds, one that is accepted names only its own bytes.
#include <sys/stat.h>

#include <vector>

#include "tests/fuzz/input.h"
#include "unikernel/image.h"

namespace farseal::kernel {
namespace {

using fuzz::require;

// The sanitizer watches these reads.
void touch(std::string_view text) {
  static volatile char sink;
  if (!text.empty()) sink = static_cast<char>(sink ^ text.front() ^ text.back());
}

void examine(std::span<const u8> input) {
  // It is padded to whole pages, so that short inputs get far.
  std::vector<u8> loaded(round_up(std::max(input.size(), sizeof(Payload)), page_bytes));
  copy_bytes(input, loaded.data());
  const auto& payload = *reinterpret_cast<const Payload*>(loaded.data());
  if (!fault_in_header(payload).empty()) return;
  const bool has_sum = payload.crc32 != 0;
  if (!fault_in_contents(payload, loaded.size(), has_sum).empty()) return;

  const auto [path, arguments, variables] = payload.strings();
  touch(path);
  touch(payload.working_folder());
  require(std::ranges::count(arguments, '\0') == payload.argument_count);
  require(std::ranges::count(variables, '\0') == payload.variable_count);
  for (const Payload::Entry& entry : payload.entries()) {
    touch(payload.text(entry.path_offset, entry.path_bytes));
    touch(payload.text(entry.data_offset, round_up(entry.data_bytes, S_ISREG(entry.mode) ? page_bytes : 1)));
    require(!S_ISREG(entry.mode) || entry.data_offset % page_bytes == 0);
  }
}

}  // namespace
}  // namespace farseal::kernel

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::kernel::examine({data, size});
  return 0;
}
