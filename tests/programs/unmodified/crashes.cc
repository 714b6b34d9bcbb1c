// Programs that dump core. Each prints where its pages are.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <cstdio>
#include <thread>

#include "tests/programs/unmodified/scenario.h"

namespace {

Pages shown(const char* name) {
  const Pages pages = Pages::map(many_pages).fill(1);
  std::printf("%s %p\n", name, static_cast<void*>(pages.words));
  std::fflush(stdout);
  return pages;
}

SCENARIO(alone_crash) {
  const Pages plain = shown("plain");
  const Pages secret = shown("secret");
  const Pages closed = shown("closed");
  CHECK(madvise(secret.words, secret.bytes(), MADV_DONTDUMP) == 0);
  CHECK(mprotect(closed.words, closed.bytes(), PROT_NONE) == 0);
  const Pages sparse = Pages::map(size_t{1} << 14, read_write, anonymous | MAP_NORESERVE);
  madvise(sparse.words, sparse.bytes(), MADV_NOHUGEPAGE);
  sparse.part(0, 1).fill(1);
  sparse.part(sparse.count - 1, 1).fill(1);
  std::thread([=] {
    for (;;) plain.check(1), secret.check(1);
  }).detach();
  std::thread([=] { push_out(), closed.check(1); }).join();
}

SCENARIO(alone_abort) {
  shown("plain");
  std::abort();
}

// Linux finds the lock through the owner's own memory, which is absent by then.
SCENARIO(alone_crash_with_a_robust_lock) {
  auto* lock =
      reinterpret_cast<pthread_mutex_t*>(Pages::map(1, read_write, MAP_SHARED | MAP_ANONYMOUS).words);
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
  pthread_mutex_init(lock, &robust);
  auto* own = reinterpret_cast<pthread_mutex_t*>(Pages::map(1).words);
  pthread_mutex_init(own, &robust);
  CHECK(WIFSIGNALED(status_of(in_child([=] {
    pthread_mutex_lock(lock);
    pthread_mutex_lock(own);
    push_out();
    __builtin_trap();
  }))));
  CHECK(pthread_mutex_trylock(lock) == EOWNERDEAD);
}

SCENARIO(alone_killed_by_seccomp) {
  shown("plain");
  sock_filter kill = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
  const sock_fprog filter{1, &kill};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

}  // namespace
