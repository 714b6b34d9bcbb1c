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
    std::vector<float> all;
    for (size_t before = ~size_t{0}; std::exchange(before, all.size()) != all.size();) {
      for (const float value : as_rows ? std::vector<float>() : file.read(3)) all.push_back(value);
      for (const int32_t value : as_rows ? file.read_integers() : std::vector<int32_t>())
        all.push_back(static_cast<float>(value));
    }
    const size_t count = all.size() / file.dimension();
    require(file.dimension() <= max_dimension && file.count().value_or(count) == count &&
            4 * count + all.size() * (format == VectorFormat::bvecs ? 1 : 4) == bytes &&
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
  const auto format = static_cast<VectorFormat>(choice % 3);
  const bool as_rows = choice / 3 % 2 == 1;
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
