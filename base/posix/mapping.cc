#include "base/posix/mapping.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/posix/error.h"

namespace farseal::posix {

Mapping::Mapping(size_t bytes, int protection, int flags, int file) {
  void* start = mmap(nullptr, bytes, protection, flags | MAP_NORESERVE, file, 0);
  checked(start == MAP_FAILED ? -1 : 0, "map ", bytes, " bytes");
  range_ = {static_cast<u8*>(start), bytes};
  madvise(start, bytes, MADV_DONTFORK);
}

Mapping::~Mapping() {
  if (!range_.empty()) munmap(range_.data(), range_.size());
}

Mapping Mapping::anonymous(size_t bytes) {
  return {bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1};
}

Mapping Mapping::reserved(size_t bytes) { return {bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1}; }

Mapping Mapping::secret(size_t bytes) {
  Mapping mapping = anonymous(bytes);
  checked(madvise(mapping.data(), bytes, MADV_DONTDUMP), "keep keys out of core dumps");
  checked(mlock(mapping.data(), bytes), "lock ", bytes / kib, " KiB of keys in memory (raise `ulimit -l`)");
  return mapping;
}

Mapping Mapping::shared(int file) {
  struct stat status {};
  checked(fstat(file, &status), "examine shared memory");
  return shared(file, status.st_size);
}

Mapping Mapping::shared(int file, size_t bytes) {
  Mapping mapping(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file);
  madvise(mapping.data(), mapping.size(), MADV_DONTDUMP);
  return mapping;
}

std::optional<Mapping> Mapping::huge(size_t bytes) {
  // Without MAP_NORESERVE, so that a shortage is a refusal here and not a SIGBUS later.
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | 21 << MAP_HUGE_SHIFT;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) return std::nullopt;
  madvise(start, bytes, MADV_DONTFORK);
  Mapping mapping;
  mapping.range_ = {static_cast<u8*>(start), bytes};
  return mapping;
}

Descriptor create_shared_memory(const char* purpose, size_t bytes) {
  Descriptor file(checked(memfd_create(purpose, MFD_CLOEXEC), "create shared memory for ", purpose));
  checked(ftruncate(file.get(), static_cast<off_t>(bytes)), "make ", purpose, " ", bytes, " bytes long");
  return file;
}

}  // namespace farseal::posix
