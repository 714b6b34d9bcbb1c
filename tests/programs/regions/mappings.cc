// madvise(), mmap() and their kin on a far region.
#include <atomic>
#include <random>
#include <thread>
#include <vector>

#include "tests/programs/regions/region.h"

namespace {

constexpr size_t last = Region::pages - 1;

// Empties absent, clean and dirty pages.
template <typename Empty>
void check_emptying(Empty empty) {
  const Region region;
  region.fill(1);
  CHECK(region.holds(1, 10, 20));
  region.fill(1, 20, 30);
  CHECK(empty(region.at(5), 35 * page));
  CHECK(region.is_zero(5, 15));
  region.fill(2, 25, 27);
  region.churn();
  CHECK(region.holds(1, 0, 5) && region.is_zero(5, 25) && region.holds(2, 25, 27) && region.is_zero(27, 40) &&
        region.holds(1, 40));
  CHECK(empty(region.start, Region::bytes) && region.is_zero(0, Region::pages));
}

SCENARIO(emptying) {
  check_emptying([](char* start, size_t bytes) { return madvise(start, bytes, MADV_DONTNEED) == 0; });
}

SCENARIO(unsignalled_emptying_by_a_raw_call) {
  check_emptying(
      [](char* start, size_t bytes) { return raw_syscall(SYS_madvise, start, bytes, MADV_DONTNEED) == 0; });
}

SCENARIO(unsignalled_emptying_by_io_uring) {
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) return void(std::puts("skip: io_uring is not allowed here"));
  check_emptying([&](char* start, size_t bytes) {
    io_uring_prep_madvise(io_uring_get_sqe(&ring), start, static_cast<off_t>(bytes), MADV_DONTNEED);
    return submit_and_wait(ring) == 0;
  });
}

SCENARIO(emptying_far_and_ordinary_pages_in_one_call) {
  const Region region;
  region.fill(1);
  for (const size_t index : {4, 7, 10})
    CHECK(mmap(region.at(index), page, read_write, anonymous | MAP_FIXED, -1, 0) == region.at(index));
  region.fill(1, 0, 12);
  region.churn();
  CHECK(madvise(region.at(4), 6 * page + 1, MADV_DONTNEED) == 0);
  CHECK(region.holds(1, 0, 4) && region.is_zero(4, 11) && region.holds(1, 11));

  CHECK(madvise(region.at(20) + 1, page, MADV_DONTNEED) == -1 && errno == EINVAL);
  CHECK(madvise(region.at(20), -page, MADV_DONTNEED) == -1 && errno == EINVAL);
  CHECK(munmap(region.at(21), page) == 0 && region.holds(1, 20, 21));
  CHECK(madvise(region.at(20), 3 * page, MADV_DONTNEED) == -1 && errno == ENOMEM);
  CHECK(region.is_zero(20, 21) && region.is_zero(22, 23) && region.holds(1, 23));
}

// Each thread has pages of its own. What it writes after MADV_FREE stays, and MADV_DONTNEED gives zeros.
SCENARIO(emptying_beside_other_threads_faults) {
  const Region region;
  constexpr size_t share = Region::pages / 3;
  std::vector<std::jthread> threads;
  for (size_t own = 0; own < 3 * share; own += share) {
    threads.emplace_back([&region, own] {
      std::mt19937 random(own);
      std::vector<uint64_t> expected(share);
      for (uint64_t step = 1; step < 600; ++step) {
        const size_t first = random() % (share - 4);
        for (size_t index = first; index < first + 4; ++index) {
          CHECK(region.word(own + index) == expected[index]);
          region.word(own + index) = expected[index] = step;
        }
        if (step % 3 == 0) continue;
        CHECK(madvise(region.at(own + first), 3 * page, step % 3 == 1 ? MADV_DONTNEED : MADV_FREE) == 0);
        for (size_t index = first; index < first + 3; ++index) {
          expected[index] = step % 3 == 1 ? 0 : step + 1;
          if (step % 3 == 2) region.word(own + index) = step + 1;
        }
      }
    });
  }
}

SCENARIO(mapping_over) {
  char* own = nullptr;
  {
    const Region region;
    region.fill(1);
    CHECK(region.holds(1, 8, 9));
    for (const size_t index : {size_t{0}, size_t{8}, last}) {  // absent, clean and dirty
      CHECK(mmap(region.at(index), page, read_write, anonymous | MAP_FIXED, -1, 0) == region.at(index));
      CHECK(std::exchange(region.word(index), 77) == 0);
    }
    CHECK(munmap(region.at(30), 2 * page) == 0);
    region.churn();
    CHECK(region.word(0) == 77 && region.word(8) == 77 && region.word(last) == 77);
    CHECK(region.holds(1, 1, 8) && region.holds(1, 9, 30) && region.holds(1, 32, last));
    own = region.at(8);
  }
  CHECK(*own == 77);  // it is not the region's to unmap
}

SCENARIO(protecting_and_locking) {
  const Region region;
  region.fill(1);
  region.fill(2, 0, 40);
  CHECK(mlock(region.at(36), 4 * page) == 0);
  CHECK(mprotect(region.start, 16 * page, PROT_READ) == 0 &&
        mprotect(region.at(16), 8 * page, PROT_NONE) == 0);
  for (int round = 0; region.is_resident(0); ++round) CHECK((region.churn(), round < 1000));
  CHECK(region.is_resident(36));
  CHECK(mprotect(region.start, 24 * page, read_write) == 0 && munlock(region.at(36), 4 * page) == 0);
  for (int round = 0; region.is_resident(36); ++round) CHECK((region.churn(), round < 1000));
  CHECK(region.holds(2, 0, 40) && region.holds(1, 40));

  region.fill(3, 0, 8);
  CHECK(mprotect(region.start, 8 * page, PROT_NONE) == 0);
  region.churn();
  CHECK(mprotect(region.start, 8 * page, read_write) == 0 && region.holds(3, 0, 8));
  region.fill(4, 0, 8);
  region.churn();
  CHECK(region.holds(4, 0, 8));
}

// Pages that were writable only on a guess must not pile up as they become guard pages.
SCENARIO(protecting_pages_that_were_never_written) {
  const Region region;
  for (size_t index = 0; index < Region::pages; index += 8) {
    region.fill(1, index, index + 4);
    CHECK(mprotect(region.at(index + 4), 4 * page, PROT_NONE) == 0);
  }
  CHECK(mprotect(region.start, Region::bytes, read_write) == 0);
  for (size_t index = 0; index < Region::pages; index += 8)
    CHECK(region.holds(1, index, index + 4) && region.is_zero(index + 4, index + 8));
}

// Each call splits the mapping or joins it again, in the middle of runs that are being evicted or emptied.
SCENARIO(mapping_splits_beside_evictions) {
  const Region region;
  region.fill(1);
  CHECK(mprotect(region.start, Region::bytes / 4, PROT_READ) == 0);
  const std::jthread splitter([&](const std::stop_token& stop) {
    for (size_t step = 0; !stop.stop_requested(); ++step) {
      char* part = region.at(step * 3 % (Region::pages / 2));
      CHECK(madvise(part, 3 * page, MADV_RANDOM) == 0 && madvise(part, 3 * page, MADV_NORMAL) == 0);
    }
  });
  for (uint64_t salt = 2; salt < 8; ++salt) {
    CHECK(region.holds(1, 0, Region::pages / 4));
    region.fill(salt, Region::pages / 4, Region::pages / 2);
    CHECK(region.holds(salt, Region::pages / 4, Region::pages / 2));
    CHECK(madvise(region.at(Region::pages / 4), Region::bytes / 4, MADV_DONTNEED) == 0);
    CHECK(region.is_zero(Region::pages / 4, Region::pages / 2));
  }
}

SCENARIO(calls_that_are_refused) {
  const Region region;
  region.fill(1);
  CHECK(mremap(region.start, Region::bytes, 2 * Region::bytes, MREMAP_MAYMOVE) == MAP_FAILED &&
        errno == EINVAL);
  CHECK(madvise(region.start, page, MADV_WIPEONFORK) == -1 && errno == EINVAL);
  CHECK(region.holds(1));
}

SCENARIO(stopped_by_a_raw_move) {
  const Region region;
  region.fill(1);
  void* place = mmap(nullptr, Region::bytes, PROT_NONE, anonymous, -1, 0);
  raw_syscall(SYS_mremap, region.start, Region::bytes, Region::bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place);
  CHECK(*static_cast<volatile uint64_t*>(place) == 1);
}

SCENARIO(stopped_by_a_raw_drop) {
  const Region region;
  region.word(0) = 1;
  raw_syscall(SYS_madvise, region.start, page, MADV_DONTNEED);
  region.churn();
}

SCENARIO(stopped_by_a_raw_mapping_over) {
  const Region region;
  region.fill(1);
  raw_syscall(SYS_mmap, region.start, page, read_write, anonymous | MAP_FIXED, -1, 0);
}

// The pager is emptying pages of its own just then.
SCENARIO(stopped_by_a_raw_drop_beside_evictions) {
  const Region region;
  region.fill(1);
  std::thread([&] {
    while (true) region.churn();
  }).detach();
  for (const uint64_t before = region.counter("evictions");
       region.counter("evictions") < before + Region::pages;)
    std::this_thread::yield();
  raw_syscall(SYS_madvise, region.start, page, MADV_DONTNEED);
  _exit(region.word(0) == 0 ? 0 : 1);
}

SCENARIO(stopped_by_locking_too_much) {
  const Region region;
  mlock(region.start, 2 * Region::local_pages * page);
}

SCENARIO(stopped_by_closing_every_descriptor_and_the_pager) {
  const Region region;
  close_range(3, ~0U, 0);
}

SCENARIO(stopped_by_closing_every_descriptor) {
  const Region region;
  region.fill(1);
  close_range(3, ~0U, 0);
  for (int reused = 0; reused < 20; ++reused) dup(STDIN_FILENO);
  CHECK(region.holds(1));
}

}  // namespace
