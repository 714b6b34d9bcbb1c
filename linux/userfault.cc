#include "linux/userfault.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"
#include "linux/descriptors.h"
#include "linux/kernel_additions.h"
#include "linux/stop.h"

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

constexpr int open_flags = O_CLOEXEC | O_NONBLOCK;
constexpr u64 change_features =
    UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP;

// Holds -1 without CAP_SYS_PTRACE, vm.unprivileged_userfaultfd, or access to the device.
posix::Descriptor open_full_userfaultfd() {
  posix::Descriptor file(static_cast<int>(syscall(SYS_userfaultfd, open_flags)));
  if (file.get() >= 0) return file;
  const posix::Descriptor device(open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
  return posix::Descriptor(ioctl(device.get(), new_userfaultfd_ioctl, open_flags));
}

}  // namespace

Userfault::Userfault(Delivery delivery) : own_process_(open_pidfd(getpid())) {
  if (delivery == Delivery::message) file_ = open_full_userfaultfd();
  serves_system_calls_ = file_.get() >= 0;
  if (!serves_system_calls_)
    file_ = posix::Descriptor(static_cast<int>(syscall(SYS_userfaultfd, open_flags | UFFD_USER_MODE_ONLY)));
  u64 features = delivery == Delivery::message ? UFFD_FEATURE_THREAD_ID : UFFD_FEATURE_SIGBUS;
  if (delivery != Delivery::signal) features |= change_features;
  uffdio_api api{.api = UFFD_API, .features = features | UFFD_FEATURE_PAGEFAULT_FLAG_WP, .ioctls = 0};
  if (file_.get() < 0 || ioctl(file_.get(), UFFDIO_API, &api) < 0) {
    posix::fail(
        "cannot use userfaultfd: ", std::strerror(errno),
        ". It needs Linux 5.11 or later, and a container's seccomp profile must allow it; the unikernel "
        "host needs neither");
  }
  kernel_has_move_ = (api.features & move_feature) != 0;
  can_move_ = kernel_has_move_ && std::getenv("FARSEAL_NO_UFFDIO_MOVE") == nullptr;
}

i64 Userfault::watch(PageRange range) const {
  uffdio_register request{.range = {range.address(), range.bytes()},
                          .mode = UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP,
                          .ioctls = 0};
  return raw_syscall(SYS_ioctl, descriptor(), UFFDIO_REGISTER, &request);
}

i64 Userfault::unwatch(PageRange range) const {
  const uffdio_range request{range.address(), range.bytes()};
  return raw_syscall(SYS_ioctl, descriptor(), UFFDIO_UNREGISTER, &request);
}

i64 Userfault::wake(PageRange range) const {
  const uffdio_range request{range.address(), range.bytes()};
  return raw_syscall(SYS_ioctl, descriptor(), UFFDIO_WAKE, &request);
}

std::span<const uffd_msg> Userfault::read(std::span<uffd_msg> room) const {
  // The descriptor may be some file of the program's by now, which must not be read. Only ours takes this
  // call.
  i64 bytes = wake(PageRange::of(this, 1));
  if (bytes == 0) bytes = raw_syscall(SYS_read, descriptor(), room.data(), room.size_bytes());
  if (bytes == -EAGAIN) return {};
  if (bytes < 0) stop_program("read from userfaultfd (did the program close Farseal's descriptors?)", bytes);
  return room.first(bytes / sizeof(uffd_msg));
}

RangeResult Userfault::install(PageRange range, const u8* contents, bool writable) const {
  const u64 mode = UFFDIO_COPY_MODE_DONTWAKE | (writable ? 0 : UFFDIO_COPY_MODE_WP);
  return copy_pages(descriptor(), range.address(), range.pages(), contents, mode, OnChange::give_up);
}

RangeResult Userfault::set_writable(PageRange range, bool writable) const {
  const u64 mode = writable ? UFFDIO_WRITEPROTECT_MODE_DONTWAKE : UFFDIO_WRITEPROTECT_MODE_WP;
  return protect_pages(descriptor(), range.address(), range.pages(), mode, OnChange::give_up);
}

RangeResult Userfault::move(PageRange from, PageNumber to) const {
  constexpr u64 dont_wake = 1;
  MoveRequest request{to * page_bytes, from.address(), from.bytes(), dont_wake, 0};
  const i64 result = raw_syscall(SYS_ioctl, descriptor(), move_ioctl, &request);
  return request.moved > 0 ? RangeResult{request.moved / page_bytes, 0} : RangeResult{0, result};
}

bool Userfault::drop(std::span<const iovec> runs) {
  // One call and one TLB flush for the batch, from Linux 6.13.
  if (runs.size() > 1 && can_drop_in_one_call_.load(std::memory_order_relaxed)) {
    i64 left =
        raw_syscall(SYS_process_madvise, own_process_.get(), runs.data(), runs.size(), MADV_DONTNEED, 0);
    if (left < 0) can_drop_in_one_call_ = false;
    for (; !runs.empty() && left >= static_cast<i64>(runs.front().iov_len); runs = runs.subspan(1))
      left -= static_cast<i64>(runs.front().iov_len);
  }
  bool dropped = true;
  for (const iovec& run : runs)
    dropped &= raw_syscall(SYS_madvise, run.iov_base, run.iov_len, MADV_DONTNEED) == 0;
  return dropped;
}

}  // namespace farseal::linux_host
