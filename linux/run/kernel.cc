#include "linux/run/kernel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstdlib>

#include "base/posix/error.h"
#include "base/posix/mapping.h"
#include "linux/descriptors.h"
#include "linux/run/sandbox.h"

namespace farseal::run {
namespace {

constexpr u64 needed_features = UFFD_FEATURE_EVENT_FORK | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_THREAD_ID |
                                UFFD_FEATURE_PAGEFAULT_FLAG_WP;

bool can_drop_by_list() {
  const posix::Mapping page = posix::Mapping::anonymous(page_bytes);
  const posix::Descriptor self = linux_host::open_pidfd(getpid());
  const iovec list{page.data(), page.size()};
  return syscall(SYS_process_madvise, self.get(), &list, 1, MADV_DONTNEED, 0) > 0;
}

}  // namespace

Kernel Kernel::probe() {
  require_permissions();
  const posix::Descriptor trial(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC)));
  uffdio_api api{.api = UFFD_API, .features = needed_features, .ioctls = 0};
  if (trial.get() < 0 || ioctl(trial.get(), UFFDIO_API, &api) < 0) {
    const int error = errno;
    posix::fail("cannot use userfaultfd: ", std::strerror(error), advice_on_refusal());
  }
  const bool can_move =
      (api.features & move_feature) != 0 && std::getenv("FARSEAL_NO_UFFDIO_MOVE") == nullptr;
  linux_host::PinTest pin_test;
  if ((can_move ? pin_test.applies_to_moved_pages() : pin_test.applies_to_copied_pages()) &&
      !linux_host::PinTest::is_allowed())
    posix::fail(linux_host::PinTest::refusal,
                is_service() ? ". A unit allows them by SystemCallFilter=" : "");
  posix::Descriptor device(open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
  const int device_error = device.get() < 0 ? errno : 0;
  return {needed_features | (can_move ? move_feature : 0),
          can_move,
          can_drop_by_list(),
          std::move(device),
          device_error,
          std::move(pin_test)};
}

}  // namespace farseal::run
