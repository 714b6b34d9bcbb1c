// A vector file, read from a file and from a pipe. Both must give the same sound vectors, or both an error.
#include <sys/mman.h>

#include "apps/faiss/vector_file.h"
#include "apps/protocol.h"
#include "tests/fuzz/input.h"

using namespace farseal;
using namespace farseal::apps;
using fuzz::require;

namespace {

constexpr size_t least_pipe_bytes = 4096;

std::optional<std::vector<float>> read_all(int descriptor, VectorFormat format, size_t bytes, bool as_rows) {
  const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  try {
    VectorFile file(path, format, max_dimension);
    file.check_length(~u64{0});
    std::vector<float> all;
    for (size_t before = ~size_t{0}; std::exchange(before, all.size()) != all.size();) {
      for (const float value : as_rows ? std::vector<float>() : file.read(3)) all.push_back(value);
      for (const u32 value : as_rows ? file.read_ids() : std::vector<u32>())
        all.push_back(static_cast<float>(value));
    }
    const size_t count = all.size() / file.dimension();
    const size_t headers = format.is_bin ? 8 : 4 * count;
    const size_t used = headers + all.size() * (format.component < VectorFormat::Component::integer ? 1 : 4);
    // Other input may follow a .*bin file in a pipe.
    if (format.is_bin && used < bytes && lseek(descriptor, 0, SEEK_CUR) < 0) return std::nullopt;
    require(file.dimension() <= max_dimension && file.count().value_or(count) == count && used == bytes &&
            std::ranges::all_of(all, is_sound_component));
    return all;
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()).starts_with(path));
    return std::nullopt;
  }
}

}  // namespace

// The format and the way of reading (1 byte), and then the file.
extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {  // NOLINT(readability-identifier-naming)
  fuzz::Input input(data, size);
  const auto choice = input.next<u8>();
  const VectorFormat format{static_cast<VectorFormat::Component>(choice % 4), (choice & 4) != 0};
  const bool as_rows = (choice & 8) != 0;
  const std::span<const u8> bytes = input.take(least_pipe_bytes);

  std::array<int, 2> ends{};
  require(pipe(ends.data()) == 0);
  const posix::Descriptor piped(ends[0]);
  const posix::Descriptor file(memfd_create("vectors", 0));
  for (const int sink : {ends[1], file.get()})
    require(write(sink, bytes.data(), bytes.size()) == std::ssize(bytes));
  close(ends[1]);
  require(read_all(file.get(), format, bytes.size(), as_rows) ==
          read_all(piped.get(), format, bytes.size(), as_rows));
  return 0;
}
