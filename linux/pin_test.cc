#include "linux/pin_test.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <cstring>

#include "base/posix/raw_syscall.h"
#include "linux/stop.h"

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

constexpr u64 unreadable = ~u64{0};

bool is_forbidden(i64 result) { return result == -ENOSYS || result == -EPERM; }

// The number after the first `label` in a file, or 0 if none follows. Nothing if the label is not there.
// Streams would call malloc().
std::optional<u64> number_after(std::string_view label, const char* path) {
  const i64 file = raw_syscall(SYS_open, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return unreadable;
  constexpr i64 overlap = 64;  // holds a label and its number
  std::array<char, 2048> piece{};
  std::optional<u64> number;
  for (i64 kept = 0, got = 1; got > 0 && !number;) {
    got = raw_syscall(SYS_read, file, piece.data() + kept, piece.size() - 1 - kept);
    const i64 filled = kept + std::max<i64>(got, 0);
    piece[filled] = 0;
    kept = got > 0 ? std::min(filled, overlap) : 0;
    const size_t at = std::string_view(piece.data(), filled).find(label);
    if (at < static_cast<size_t>(filled - kept))
      number = std::strtoull(&piece[at + label.size()], nullptr, 10);
    if (got < 0) number = unreadable;
    std::memmove(piece.data(), &piece[filled - kept], kept);
  }
  raw_syscall(SYS_close, file);
  return number;
}

}  // namespace

// The list of mappings can be long, so it is read only after a change that a new ring or buffer would make.
bool PinTest::is_needed() {
  if (is_needed_) return true;
  if (number_after("\t9p\n", "/proc/filesystems")) {
    for (const char* sign : {",trans=virtio", ",lowerdir"}) {  // an overlay's layers may be out of sight
      const std::optional<u64> mount = number_after(sign, "/proc/thread-self/mounts");
      if (mount == unreadable) return true;
      if (mount) return is_needed_ = true;
    }
  }
  const char* status = "/proc/thread-self/status";
  const std::array sizes{number_after("\nVmSize:", status), number_after("\nVmPin:", status)};
  if (std::ranges::count(sizes, unreadable) != 0) return true;
  if (sizes == sizes_) return false;
  const char* maps = "/proc/thread-self/maps";
  const std::optional<u64> ring = number_after("anon_inode:[io_uring]", maps);
  if (ring == unreadable) return true;
  sizes_ = sizes;
  // A ring need not be mapped. RDMA is the other common reason for pinned memory.
  return is_needed_ = ring || (sizes[1] > 0U && !number_after("/dev/infiniband/", maps));
}

bool PinTest::is_allowed() const {
  i64 result = raw_syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0);
  if (result == 0) result = raw_syscall(SYS_mbind, nullptr, 0, MPOL_DEFAULT, nullptr, 0, 0);
  if (is_forbidden(result) && is_needed_)
    stop_program("use mbind() to find the buffers of io_uring and 9p, for a page that Linux cannot move",
                 result);
  return !is_forbidden(result);
}

// No page counts as being on a node of MPOL_LOCAL's, so Linux moves each one, and fails if one is pinned.
bool PinTest::finds_a_pin(PageRange range) {
  constexpr u64 node_bits = 1024;
  std::array<u64, node_bits / 64> nodes{};
  int policy = 0;
  i64 result = raw_syscall(SYS_get_mempolicy, &policy, nodes.data(), node_bits, range.start(), MPOL_F_ADDR);
  if (result == 0) {
    result = raw_syscall(SYS_mbind, range.start(), range.bytes(), MPOL_LOCAL, nullptr, 0,
                         MPOL_MF_MOVE | MPOL_MF_STRICT);
    raw_syscall(SYS_mbind, range.start(), range.bytes(), policy, nodes.data(), node_bits + 1, 0);
  }
  return result != 0 && !is_forbidden(result);
}

}  // namespace farseal::linux_host
