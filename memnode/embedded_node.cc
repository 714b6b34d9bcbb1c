#include "memnode/embedded_node.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "posix/error.h"

namespace farseal::memnode {
namespace {

constexpr u64 smallest_bytes = 64 * kib;
constexpr u64 largest_bytes = 16'000 * gib;  // slots are numbered in 32 bits

posix::Descriptor create_backing(const char* path, u64 bytes) {
  posix::Descriptor file(
      posix::checked(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600), "open the backing file ", path));
  struct stat status {};
  posix::checked(fstat(file.get(), &status), "examine ", path);
  if (!S_ISREG(status.st_mode) || status.st_size != 0) {
    posix::fail("the backing file ", path, " would be overwritten; name a new or empty file");
  }
  // Claiming the space now turns a full disk into an error here instead of a SIGBUS in the RNIC.
  if (const int error = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)); error != 0) {
    posix::checked(ftruncate(file.get(), 0), "empty ", path);
    posix::fail("cannot claim ", bytes, " bytes in ", path, ": ", std::strerror(error));
  }
  return file;
}

}  // namespace

EmbeddedNode::EmbeddedNode(u64 bytes, const char* backing) {
  if (bytes == 0 && backing != nullptr) posix::fail("a backing file needs a size for the memory node");
  if (bytes == 0) bytes = static_cast<u64>(sysconf(_SC_PHYS_PAGES)) * page_bytes;
  if (bytes < smallest_bytes || bytes > largest_bytes) {
    posix::fail("the memory node's size must be between ", smallest_bytes / kib, " KiB and ",
                largest_bytes / gib, " GiB, not ", bytes, " bytes");
  }
  if (backing != nullptr) {
    pool_ = posix::Mapping::shared(create_backing(backing, bytes).get());
    guard_.emplace(pool(), "memory node shm://");
    return;
  }
  pool_ = posix::Mapping::anonymous(bytes);
  madvise(pool_.data(), bytes, MADV_HUGEPAGE);
  madvise(pool_.data(), bytes, MADV_DONTDUMP);
}

}  // namespace farseal::memnode
