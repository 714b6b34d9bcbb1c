// Users, capabilities, limits and priorities. The raw calls change only the thread that makes them.
#include <linux/capability.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

constexpr const char* needs_root = "only root can become another user";

bool users_are(uid_t real, uid_t effective, uid_t saved) {
  uid_t ids[3];
  return getresuid(&ids[0], &ids[1], &ids[2]) == 0 && ids[0] == real && ids[1] == effective &&
         ids[2] == saved;
}

__user_cap_data_struct capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct halves[2];
  CHECK(syscall(SYS_capget, &header, halves) == 0);
  return halves[0];
}

BEHAVIOUR(privileges, cannot_be_gained) {
  without_privilege([] {
    const gid_t root = 0;
    CHECK_FAILS(syscall(SYS_setuid, 0), EPERM);
    CHECK_FAILS(syscall(SYS_setuid, -1), EINVAL);
    CHECK_FAILS(syscall(SYS_setreuid, -1, 0), EPERM);
    CHECK_FAILS(syscall(SYS_setresuid, -1, -1, 0), EPERM);
    CHECK_FAILS(syscall(SYS_setgid, 4321), EPERM);
    CHECK_FAILS(syscall(SYS_setgroups, 1, &root), EPERM);
    CHECK_FAILS(syscall(SYS_getgroups, -1, nullptr), EINVAL);
    CHECK(setfsuid(0) == static_cast<int>(geteuid()) && setfsuid(-1) == static_cast<int>(geteuid()));
    CHECK(syscall(SYS_setuid, getuid()) == 0 && capabilities().permitted == 0);
    __user_cap_header_struct header{0, 0};
    const __user_cap_data_struct more[2] = {{1, 1, 0}, {}};
    CHECK(syscall(SYS_capget, &header, nullptr) == 0 && header.version == _LINUX_CAPABILITY_VERSION_3);
    CHECK_FAILS(syscall(SYS_capset, &header, more), EPERM);
  });
}

BEHAVIOUR(privileges, modes_bind_a_user) {
  CHECK(chmod(".", 0777) == 0);
  without_privilege([] {
    struct stat status {};
    const int file = open("a", O_RDWR | O_CREAT, 0);
    CHECK(fstat(file, &status) == 0 && status.st_uid == geteuid());
    put(file, "its maker may");
    CHECK_FAILS(open("a", O_RDONLY), EACCES);
    CHECK(chmod("a", 0400) == 0 && file_holds("a", "its maker may") && access("a", R_OK) == 0);
    CHECK_FAILS(open("a", O_WRONLY), EACCES);
    CHECK_FAILS(open("a", O_RDONLY | O_TRUNC), EACCES);
    CHECK_FAILS(truncate("a", 0), EACCES);
    CHECK_FAILS(access("a", W_OK), EACCES);
    CHECK_FAILS(chown("a", 0, -1), EPERM);
    CHECK(mkdir("d", 0700) == 0 && mkfifo("d/b", 0600) == 0 && chmod("d", 0500) == 0);
    CHECK_FAILS(mkdir("d/c", 0700), EACCES);
    CHECK_FAILS(unlink("d/b"), EACCES);
    CHECK_FAILS(rename("a", "d/a"), EACCES);
    CHECK(chmod("d", 0600) == 0);
    CHECK_FAILS(stat("d/b", &status), EACCES);
    CHECK_FAILS(chdir("d"), EACCES);
    CHECK(chmod("d", 0700) == 0);
  });
}

BEHAVIOUR(privileges, as_root_dropping_them) {
  if (geteuid() != 0) return skip(needs_root);
  CHECK(close(create_file("secret", "root's")) == 0 && close(create_file("groups", "a group's")) == 0);
  CHECK(chown("groups", 0, 77) == 0 && chmod("groups", 0640) == 0 && chmod(".", 01777) == 0);
  in_parallel(1, [](int) {
    const gid_t wanted[] = {99, 77};
    gid_t groups[2];
    CHECK(syscall(SYS_setgroups, 2, wanted) == 0 && syscall(SYS_setgid, 5) == 0);
    CHECK(getgroups(2, groups) == 2 && groups[0] == 77 && groups[1] == 99 && getegid() == 5);
    CHECK_FAILS(getgroups(1, groups), EINVAL);
    CHECK(syscall(SYS_setresuid, -1, 7, -1) == 0 && users_are(0, 7, 0) && capabilities().effective == 0);
    CHECK(!file_holds("secret", "root's") && access("secret", R_OK) == 0);
    CHECK(syscall(SYS_setuid, 0) == 0 && file_holds("secret", "root's"));
    CHECK(syscall(SYS_setreuid, 7, 8) == 0 && users_are(7, 8, 8) && capabilities().permitted == 0);
    in_parallel(1, [](int) { CHECK(users_are(7, 8, 8) && file_holds("groups", "a group's")); });
    CHECK_FAILS(open("secret", O_RDONLY), EACCES);
    CHECK_FAILS(unlink("secret"), EPERM);
    CHECK_FAILS(chmod("secret", 0666), EPERM);
    CHECK_FAILS(syscall(SYS_setuid, 0), EPERM);
  });
  CHECK(users_are(0, 0, 0));
}

BEHAVIOUR(privileges, as_root_keeping_one) {
  if (geteuid() != 0) return skip(needs_root);
  CHECK(close(create_file("secret", "root's")) == 0);
  in_parallel(1, [](int) {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    const __user_cap_data_struct one[2] = {{1 << CAP_DAC_OVERRIDE, 1 << CAP_DAC_OVERRIDE, 0}, {}};
    CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0 && syscall(SYS_setuid, 7) == 0 && !file_holds("secret", "root's"));
    CHECK(syscall(SYS_capset, &header, one) == 0 && file_holds("secret", "root's"));
    CHECK_FAILS(syscall(SYS_setuid, 0), EPERM);
  });
  CHECK(prctl(PR_GET_KEEPCAPS) == 0);
}

BEHAVIOUR(privileges, niceness) {
  const int original = getpriority(PRIO_PROCESS, 0);
  const SoftLimit limit(RLIMIT_NICE, 0);
  without_privilege([] {
    CHECK(setpriority(PRIO_PROCESS, 0, 100) == 0 && getpriority(PRIO_PROCESS, gettid()) == 19);
    in_parallel(1, [](int) { CHECK(getpriority(PRIO_PROCESS, 0) == 19); });
    CHECK_FAILS(setpriority(PRIO_PROCESS, 0, 18), EACCES);
  });
  CHECK(getpriority(PRIO_PROCESS, 0) == original);
  CHECK_FAILS(syscall(SYS_getpriority, 3, 0), EINVAL);
  CHECK_FAILS(syscall(SYS_getpriority, PRIO_PROCESS, unused_id), ESRCH);
  CHECK_FAILS(setpriority(PRIO_PGRP, unused_id, 0), ESRCH);
}

BEHAVIOUR(privileges, scheduling_policies) {
  const SoftLimit nice(RLIMIT_NICE, 0);
  const SoftLimit real_time(RLIMIT_RTPRIO, 0);
  without_privilege([] {
    const sched_param none{0};
    const sched_param one{1};
    uint32_t attributes[12] = {};  // its size, the policy, two of flags, the nice value, and more
    CHECK(sched_setscheduler(0, SCHED_BATCH, &none) == 0 && sched_getscheduler(gettid()) == SCHED_BATCH);
    CHECK(sched_setparam(0, &none) == 0 &&
          syscall(SYS_sched_getattr, 0, attributes, sizeof(attributes), 0) == 0);
    CHECK(attributes[0] == sizeof(attributes) && attributes[1] == SCHED_BATCH);
    attributes[1] = SCHED_OTHER;
    attributes[4] = 19;
    CHECK(syscall(SYS_sched_setattr, 0, attributes, 0) == 0 && getpriority(PRIO_PROCESS, 0) == 19);
    attributes[0] = 8;
    CHECK_FAILS(syscall(SYS_sched_setattr, 0, attributes, 0), E2BIG);
    CHECK_FAILS(sched_setparam(0, &one), EINVAL);
    CHECK_FAILS(sched_setscheduler(0, SCHED_FIFO, &none), EINVAL);
    CHECK_FAILS(sched_setscheduler(0, SCHED_FIFO, &one), EPERM);
    CHECK_FAILS(sched_setscheduler(0, 99, &none), EINVAL);
    CHECK(sched_setscheduler(0, SCHED_IDLE, &none) == 0);
    in_parallel(1, [](int) { CHECK(sched_getscheduler(0) == SCHED_IDLE); });
    CHECK_FAILS(sched_setscheduler(0, SCHED_OTHER, &none), EPERM);
  });
  timespec slice{-1, -1};
  CHECK(sched_rr_get_interval(0, &slice) == 0 && slice.tv_sec == 0 && slice.tv_nsec >= 0);
  CHECK(sched_get_priority_min(SCHED_RR) == 1 && sched_get_priority_max(SCHED_FIFO) == 99);
  CHECK(sched_get_priority_max(SCHED_IDLE) == 0);
}

BEHAVIOUR(privileges, the_limit_on_files) {
  const int file = create_file("a");
  count_deliveries(SIGXFSZ);
  const SoftLimit limit(RLIMIT_FSIZE, 6);
  put(file, "1234");
  CHECK(write(file, "5678", 4) == 2 && deliveries(SIGXFSZ) == 0);
  CHECK_FAILS(write(file, "7", 1), EFBIG);
  CHECK_FAILS(ftruncate(file, 7), EFBIG);
  CHECK(deliveries(SIGXFSZ) == 2 && file_holds("a", "123456"));
}

BEHAVIOUR(privileges, other_limits) {
  {
    const SoftLimit signals(RLIMIT_SIGPENDING, 0);
    block({SIGRTMIN});
    CHECK_FAILS(sigqueue(getpid(), SIGRTMIN, {}), EAGAIN);
  }
  without_privilege([] {
    const SoftLimit threads(RLIMIT_NPROC, 1);
    pthread_t thread{};
    CHECK(pthread_create(
              &thread, nullptr, [](void* nothing) { return nothing; }, nullptr) == EAGAIN);
    rlimit files{};
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    ++files.rlim_max;
    CHECK_FAILS(setrlimit(RLIMIT_NOFILE, &files), EPERM);
  });
  count_deliveries(SIGXCPU);
  const SoftLimit seconds(RLIMIT_CPU, now(CLOCK_PROCESS_CPUTIME_ID) / millisecond / 1000);
  while (deliveries(SIGXCPU) == 0) continue;
}

}  // namespace
}  // namespace conformance
