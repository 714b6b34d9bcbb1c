#include "linux/userfault_ranges.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>

#include "base/posix/raw_syscall.h"

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

// request(offset, bytes) makes one call on that part of the range, and returns the bytes that it did or
// -errno. Parts are halved until one fits in its mapping, and then grow again.
template <typename Request>
RangeResult across_mappings(u64 pages, OnChange on_change, Request request) {
  u64 done = 0;
  for (u64 most = pages; done < pages;) {
    const u64 part = std::min(most, pages - done);
    const i64 result = request(done * page_bytes, part * page_bytes);
    if (result > 0) {
      done += result / page_bytes;
      most = std::min(2 * most, pages);
    } else if (result == -EAGAIN && on_change == OnChange::wait) {
      raw_syscall(SYS_sched_yield);  // a fork or an mremap is finishing
    } else if (result == -ENOENT && part > 1) {
      most = part / 2;
    } else {
      return {done, result};
    }
  }
  return {done, 0};
}

}  // namespace

RangeResult copy_pages(int faults, u64 address, u64 pages, const u8* contents, u64 mode, OnChange on_change) {
  return across_mappings(pages, on_change, [=](u64 offset, u64 bytes) -> i64 {
    uffdio_copy request{.dst = address + offset,
                        .src = reinterpret_cast<u64>(contents) + offset,
                        .len = bytes,
                        .mode = mode,
                        .copy = 0};
    const i64 result = raw_syscall(SYS_ioctl, faults, UFFDIO_COPY, &request);
    return request.copy > 0 ? request.copy : result;
  });
}

RangeResult protect_pages(int faults, u64 address, u64 pages, u64 mode, OnChange on_change) {
  return across_mappings(pages, on_change, [=](u64 offset, u64 bytes) {
    uffdio_writeprotect request{.range = {address + offset, bytes}, .mode = mode};
    const i64 result = raw_syscall(SYS_ioctl, faults, UFFDIO_WRITEPROTECT, &request);
    return result == 0 ? static_cast<i64>(bytes) : result;
  });
}

}  // namespace farseal::linux_host
