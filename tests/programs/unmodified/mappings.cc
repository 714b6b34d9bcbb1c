#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <random>
#include <utility>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

uint64_t uninitialised[1024 * page_words];

uint64_t* remap(const Pages& from, size_t pages, int flags, void* to = nullptr) {
  const long moved = syscall(SYS_mremap, from.words, from.bytes(), pages * page, flags, to);
  CHECK(moved != -1);
  return reinterpret_cast<uint64_t*>(moved);
}

SCENARIO(heap_and_static_data) {
  const Pages data = Pages{uninitialised, 1024}.fill(1);
  sbrk(static_cast<intptr_t>(page - reinterpret_cast<uintptr_t>(sbrk(0)) % page));
  const Pages heap{static_cast<uint64_t*>(sbrk(static_cast<intptr_t>(many_pages * page))), many_pages};
  heap.fill(2).check(2);
  const auto half = static_cast<intptr_t>(heap.bytes() / 2);
  sbrk(-half);
  sbrk(half);
  heap.part(0, many_pages / 2).check(2);
  heap.part(many_pages / 2, many_pages / 2).check(0);
  data.check(1);
}

SCENARIO(realloc_keeps_absent_pages) {
  Pages grown{nullptr, 0};
  for (size_t count = 1; count <= many_pages; count *= 2) {
    const size_t before = std::exchange(grown.count, count);
    grown.words = static_cast<uint64_t*>(std::realloc(grown.words, grown.bytes()));  // NOLINT: checked next
    CHECK(grown.words != nullptr);
    grown.part(before, count - before).fill(1);
  }
  grown.check(1);
  std::free(grown.words);
}

SCENARIO(mremap_in_every_way) {
  Pages pages = Pages::map(many_pages).fill(1);
  pages.check(1);
  const Pages target = Pages::map(2 * many_pages).fill(9);
  pages.words = remap(pages, 2 * many_pages, MREMAP_MAYMOVE | MREMAP_FIXED, target.words);
  pages.part(many_pages - 4, 4).fill(2);  // resident and clean when they moved
  target.part(many_pages, many_pages).check(0);
  CHECK(remap(target, many_pages, 0) == target.words && remap(pages, 2 * many_pages, 0) == target.words);
  target.part(many_pages, many_pages).check(0);

  const Pages moved{remap(pages, many_pages, MREMAP_MAYMOVE | MREMAP_DONTUNMAP), many_pages};
  pages.check(0);
  moved.part(0, many_pages - 4).check(1);
  moved.part(many_pages - 4, 4).check(2);
}

SCENARIO(protections_hold_and_keep_the_data) {
  const Pages pages = Pages::map(many_pages, PROT_NONE);
  for (const int protection : {PROT_READ, PROT_NONE, read_write | PROT_EXEC}) {
    CHECK(mprotect(pages.words, pages.bytes(), read_write) == 0);
    pages.fill(protection + 1);
    CHECK(syscall(SYS_mprotect, pages.words, pages.bytes(), protection) == 0);
    push_out();
    CHECK((WTERMSIG(status_of(in_child([&] { pages.fill(9); }))) == SIGSEGV) ==
          ((protection & PROT_WRITE) == 0));
    CHECK(mprotect(pages.words, pages.bytes(), PROT_READ) == 0);
    pages.check(protection + 1);
  }
}

SCENARIO(failed_calls_change_only_what_linux_changes) {
  const Pages pages = Pages::map(many_pages).fill(1);
  char* unaligned = reinterpret_cast<char*>(pages.words) + 1;
  CHECK(munmap(unaligned, pages.bytes()) == -1 && madvise(unaligned, pages.bytes(), MADV_DONTNEED) == -1);
  CHECK(madvise(pages.words, ~size_t{0}, MADV_DONTNEED) == -1 && munmap(pages.words, ~size_t{0} / 2) == -1);
  CHECK(mmap(pages.words, pages.bytes(), read_write, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
  CHECK(mmap(pages.words, page, read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
  pages.check(1);

  const size_t half = many_pages / 2;
  CHECK(mlock(pages.part(half, 2).words, 2 * page) == 0);
  CHECK(madvise(pages.words, pages.bytes(), MADV_DONTNEED) == -1 && errno == EINVAL);
  pages.part(0, half).check(0);
  pages.part(half, half).check(1);

  CHECK(munmap(pages.part(half, 2).words, 2 * page) == 0);
  CHECK(madvise(pages.words, pages.bytes(), MADV_DONTNEED) == -1 && errno == ENOMEM);
  pages.part(half + 2, half - 2).check(0);
}

SCENARIO(a_target_is_replaced_only_in_part_or_by_nothing) {
  const Pages target = Pages::map(many_pages).fill(1);
  const Pages source = Pages::map(3, read_write, anonymous | MAP_STACK).fill(2);
  munmap(source.part(1, 1).words, page);
  const Pages last = target.part(many_pages - 3, 3);
  if (syscall(SYS_mremap, source.words, 3 * page, 3 * page, MREMAP_MAYMOVE | MREMAP_FIXED, last.words) !=
      -1) {
    push_out();
    Pages{last.words, 1}.check(2);
    last.part(1, 1).check(1);
  }

  constexpr size_t huge = 512;
  const Pages roomy = Pages::map(2 * huge);
  const Pages aligned =
      roomy.part(huge - reinterpret_cast<uintptr_t>(roomy.words) / page % huge, huge).fill(1);
  const bool failed = mmap(aligned.words, aligned.bytes(), read_write, anonymous | MAP_FIXED | MAP_HUGETLB,
                           -1, 0) == MAP_FAILED;
  if (failed && msync(aligned.words, page, MS_ASYNC) != 0)
    Pages::map(huge, read_write, anonymous | MAP_STACK | MAP_FIXED_NOREPLACE, aligned.words);
  aligned.fill(3);
  push_out();
  aligned.check(3);
  target.part(0, many_pages - 3).check(1);
}

SCENARIO(random_calls_agree_with_a_model) {
  const Pages all = Pages::map(many_pages);
  std::vector<uint64_t> generations(many_pages);
  std::mt19937_64 random(1);
  for (uint64_t step = 1; step <= 400; ++step) {
    const size_t first = random() % many_pages;
    const Pages some = all.part(first, 1 + random() % std::min<size_t>(many_pages - first, 96));
    for (size_t index = 0; index < some.count; ++index) some.part(index, 1).check(generations[first + index]);
    uint64_t generation = 0;
    const uint64_t choice = random() % 10;
    if (choice == 0) {
      CHECK(syscall(SYS_madvise, some.words, some.bytes() - 1, MADV_DONTNEED) == 0);
    } else if (choice == 1) {
      CHECK(syscall(SYS_munmap, some.words, some.bytes()) == 0);
      Pages::map(some.count, read_write, anonymous | MAP_FIXED_NOREPLACE, some.words);
    } else if (choice == 2) {
      Pages::map(some.count, read_write, anonymous | MAP_FIXED | MAP_POPULATE, some.words);
    } else if (choice == 3) {
      Pages::map(some.count, read_write, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, some.words).check(0);
      Pages::map(some.count, read_write, anonymous | MAP_FIXED, some.words);
    } else {
      if (choice == 4) CHECK(madvise(some.words, some.bytes(), MADV_FREE) == 0);
      some.fill(generation = step);
    }
    std::fill_n(&generations[first], some.count, generation);
  }
  for (size_t index = 0; index < many_pages; ++index) all.part(index, 1).check(generations[index]);
}

SCENARIO(a_huge_sparse_mapping) {
  constexpr size_t stride = size_t{1} << 20;
  const Pages sparse = Pages::map(1024 * stride, read_write, anonymous | MAP_NORESERVE);  // 4 TiB
  for (size_t first = 0; first < sparse.count; first += stride) sparse.part(first, 1).fill(1);
  for (size_t first = 0; first < sparse.count; first += stride) {
    sparse.part(first, 1).check(1);
    sparse.part(first + 1, 1).check(0);
  }
  CHECK(status_of(in_child([&] { sparse.part(stride, 1).check(1); })) == 0);
  CHECK(munmap(sparse.words, sparse.bytes()) == 0);
}

// A hundred for each of `many_pages`.
SCENARIO(alone_small_mappings) {
  std::vector<Pages> all;
  for (size_t number = 1; number <= 100 * many_pages; ++number) all.push_back(Pages::map(1).fill(number));
  for (size_t number = 1; number <= all.size(); ++number) {
    all[number - 1].check(number);
    CHECK(munmap(all[number - 1].words, page) == 0);
  }
}

}  // namespace
