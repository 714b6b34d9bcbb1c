#include "memnode/embedded_node.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/posix/error.h"
#include "base/posix/files.h"
#include "fabric/extent_size.h"
#include "memnode/capacity.h"

namespace farseal::memnode {
namespace {

posix::Descriptor create_backing(const char* path, u64 bytes) {
  posix::Descriptor file(
      posix::checked(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600), "open the backing file ", path));
  struct stat status {};
  posix::checked(fstat(file.get(), &status), "examine ", path);
  if (!S_ISREG(status.st_mode) || status.st_size != 0) {
    posix::fail("the backing file ", path, " would be overwritten; name a new or empty file");
  }
  posix::keep_from_others(file.get(), path);
  claim_space(file.get(), bytes, path);
  return file;
}

}  // namespace

EmbeddedNode::EmbeddedNode(u64 bytes, const char* backing) {
  if (bytes == 0) bytes = std::min(ram_bytes(), fabric::largest_far_bytes);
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
