#include "linux/run/kernel.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cstdlib>

#include "base/posix/error.h"
#include "base/posix/mapping.h"
#include "linux/descriptors.h"

namespace farseal::run {
namespace {

constexpr u64 needed_features = UFFD_FEATURE_EVENT_FORK | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_THREAD_ID |
                                UFFD_FEATURE_PAGEFAULT_FLAG_WP;

bool may_trace_anything() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective >> CAP_SYS_PTRACE & 1) != 0;
}

bool can_drop_by_list() {
  const posix::Mapping page = posix::Mapping::anonymous(page_bytes);
  const posix::Descriptor self = linux_host::open_pidfd(getpid());
  const iovec list{page.data(), page.size()};
  return syscall(SYS_process_madvise, self.get(), &list, 1, MADV_DONTNEED, 0) > 0;
}

}  // namespace

const char* advice_on_refusal() {
  if (!may_trace_anything()) {
    return ". `farseal run` needs CAP_SYS_PTRACE: use sudo, or give the container --cap-add SYS_PTRACE. "
           "`farseal boot` needs no privilege";
  }
  if (prctl(PR_GET_SECCOMP) != 0) {
    return ". A seccomp filter is in force, and must allow userfaultfd, ptrace, seccomp and "
           "pidfd_getfd (in Docker, --security-opt seccomp=unconfined). `farseal boot` needs none of them";
  }
  return ". `farseal run` needs Linux 5.11 or later with userfaultfd, privilege outside any user "
         "namespace, and no debugger attached. `farseal boot` needs none of that";
}

bool is_out_of_descriptors(std::string_view message) {
  const auto names = [=](int error) { return message.find(std::strerror(error)) != std::string_view::npos; };
  return names(EMFILE) || names(ETOOMANYREFS);
}

Kernel Kernel::probe() {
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
    posix::fail(linux_host::PinTest::refusal);
  return {needed_features | (can_move ? move_feature : 0), can_move, can_drop_by_list(),
          posix::Descriptor(open("/dev/userfaultfd", O_RDWR | O_CLOEXEC)), std::move(pin_test)};
}

}  // namespace farseal::run
