// mlock, and memory that has been unlocked again.
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <fstream>

#include "tests/programs/unmodified/scenario.h"

namespace {

size_t mapping_count() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

SCENARIO(alone_lock_pairs) {
  const Pages pages = Pages::map(2 * many_pages);
  const size_t before = mapping_count();
  for (size_t index = 0; index < pages.count; index += 2) {
    CHECK(mlock(pages.part(index, 1).words, 32) == 0);
    pages.part(index, 1).fill(1);
    CHECK(munlock(pages.part(index, 1).words, 32) == 0);
  }
  CHECK(mapping_count() <= before + 2);
  for (size_t index = 0; index < pages.count; ++index) pages.part(index, 1).check(1 - index % 2);
}

// Says how many of 16 pages stay in memory after each way of locking and unlocking them.
SCENARIO(locks_come_and_go) {
  const auto report = [](const char* after, const Pages& pages) {
    push_out();
    std::printf("%s: %zu\n", after, resident_count(pages));
    std::fflush(stdout);
    pages.check(1);
  };
  Pages pages = Pages::map(16).fill(1);
  push_out();
  CHECK(mlock(pages.words, pages.bytes()) == 0);
  report("mlock", pages);
  CHECK(status_of(in_child([&] { report("fork", pages); })) == 0);
  CHECK(munlock(pages.words, pages.bytes() / 2) == 0);
  report("munlock of half", pages);
  CHECK(munlockall() == 0);
  report("munlockall", pages);

  pages = Pages::map(8, read_write, anonymous | MAP_LOCKED);
  void* moved = mremap(pages.words, pages.bytes(), 17 * page, MREMAP_MAYMOVE);
  CHECK(moved != MAP_FAILED);
  pages = Pages{static_cast<uint64_t*>(moved), 16}.fill(1);
  report("MAP_LOCKED and mremap", pages);
  CHECK(munmap(pages.part(16, 1).words, page) == 0 && munlock(pages.words, 17 * page) == -1);
  report("munlock up to a hole", pages);

  CHECK(status_of(in_child([&] {
          const rlimit none{};
          CHECK(setrlimit(RLIMIT_MEMLOCK, &none) == 0 && (geteuid() != 0 || setuid(65534) == 0));
          CHECK(prctl(PR_SET_DUMPABLE, 1) == 0 && mlock(pages.words, pages.bytes()) == -1);
          report("a refused mlock", pages);
        })) == 0);
}

}  // namespace
