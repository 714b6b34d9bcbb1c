// Programs that start small, as most do, and only later need more memory than is local.
#include <linux/capability.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <thread>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

constexpr size_t few_pages = 64;

// What was written before `change` outlasts the growth that follows it.
void grow_after(const std::function<void()>& change) {
  const Pages early = Pages::map(few_pages).fill(1);
  change();
  Pages::map(many_pages).fill(2).check(2);
  early.check(1);
}

SCENARIO(alone_grows_by_small_mappings) {
  std::vector<Pages> parts;
  while (parts.size() < many_pages / few_pages) parts.push_back(Pages::map(few_pages).fill(parts.size() + 1));
  for (size_t index = 0; index < parts.size(); ++index) parts[index].check(index + 1);
}

SCENARIO(alone_grows_its_heap) {
  const Pages heap{static_cast<uint64_t*>(sbrk(0)), many_pages};
  for (size_t first = 0; first < many_pages; first += few_pages) {
    CHECK(sbrk(few_pages * page) == heap.part(first, 0).words);
    heap.part(first, few_pages).fill(1);
  }
  heap.check(1);
}

SCENARIO(alone_grows_by_mremap) {
  const Pages small = Pages::map(few_pages).fill(1);
  void* moved = mremap(small.words, small.bytes(), many_pages * page, MREMAP_MAYMOVE);
  CHECK(moved != MAP_FAILED);
  const Pages large{static_cast<uint64_t*>(moved), many_pages};
  large.part(few_pages, many_pages - few_pages).fill(1);
  large.check(1);
}

SCENARIO(alone_grows_behind_its_own_filter) {
  grow_after([] { forbid(SYS_clone, SECCOMP_RET_ERRNO | EPERM); });
}

SCENARIO(alone_grows_with_no_descriptor_to_spare) {
  grow_after([] {
    const rlimit none{0, 0};
    CHECK(setrlimit(RLIMIT_NOFILE, &none) == 0 && setrlimit(RLIMIT_NPROC, &none) == 0);
  });
}

SCENARIO(alone_grows_without_capabilities) {
  grow_after([] {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    const std::array<__user_cap_data_struct, 2> none{};
    CHECK(syscall(SYS_capset, &header, none.data()) == 0);
  });
}

SCENARIO(alone_grows_in_a_thread) {
  const Pages early = Pages::map(few_pages).fill(1);
  std::thread([] { push_out(); }).join();
  early.check(1);
  push_out();
}

SCENARIO(alone_grows_amid_signals) {
  for (int round = 0; round < 3; ++round) {
    signal(SIGUSR1, [](int /*number*/) {});
    const pid_t child = in_child([] { grow_after([] { usleep(1000); }); });
    for (int sent = 0; sent < 200; ++sent) CHECK((usleep(20), kill(child, SIGUSR1) == 0));
    CHECK(status_of(child) == 0);
  }
}

// Together the children have more than is local, although each is small.
SCENARIO(alone_grows_by_many_small_children) {
  constexpr size_t pages_each = 256;
  std::array<int, 2> filled{};
  std::array<int, 2> may_end{};
  CHECK(pipe(filled.data()) == 0 && pipe(may_end.data()) == 0);
  std::vector<pid_t> children;
  char byte = 0;
  while (children.size() < many_pages / pages_each) {
    children.push_back(in_child([&] {
      const Pages own = Pages::map(pages_each).fill(getpid());
      CHECK(close(may_end[1]) == 0 && write(filled[1], "", 1) == 1 && read(may_end[0], &byte, 1) == 0);
      own.check(getpid());
    }));
    CHECK(read(filled[0], &byte, 1) == 1);
  }
  close(may_end[1]);
  for (const pid_t child : children) CHECK(status_of(child) == 0);
}

// A helper of Farseal's must not become a child that this would wait for.
SCENARIO(alone_grows_as_a_subreaper_that_spawns) {
  if (int is_subreaper = 0; prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper) == 0 && is_subreaper == 0) {
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    execl("/proc/self/exe", "", __func__, std::to_string(many_pages).c_str(), nullptr);
    CHECK(false);
  }
  grow_after([] {
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_RESETIDS);
    std::array<char*, 2> words{const_cast<char*>("true"), nullptr};
    CHECK(posix_spawn(nullptr, "/bin/true", nullptr, &attributes, words.data(), environ) == 0);
    alarm(60);
    while (wait(nullptr) > 0) continue;
  });
}

}  // namespace
