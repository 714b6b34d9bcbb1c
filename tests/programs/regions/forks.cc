// A child of fork() has a copy of its parent's regions.
#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <thread>

#include "tests/programs/regions/region.h"

namespace {

// One byte from one process to another.
class Gate {
 public:
  Gate() { CHECK(pipe(ends_.data()) == 0); }
  void open() const { CHECK(write(ends_[1], "", 1) == 1); }
  void pass() const {
    char byte = 0;
    CHECK(read(ends_[0], &byte, 1) == 1);
  }

 private:
  std::array<int, 2> ends_{};
};

SCENARIO(unsignalled_child_has_a_copy) {
  const Region region;
  region.fill(1, 10);
  CHECK(region.holds(1, 10, 30) && madvise(region.at(10), 5 * page, MADV_DONTNEED) == 0);
  const auto is_as_at_the_fork = [&] { return region.is_zero(0, 15) && region.holds(1, 15); };
  const Gate overwritten;
  const pid_t child = in_child([&] {
    overwritten.pass();
    CHECK(is_as_at_the_fork() && is_as_at_the_fork());
    region.fill(3);
    CHECK(region.holds(3) && farseal_map(region.pager, 1) == nullptr);
  });
  region.fill(2);
  overwritten.open();
  CHECK(status_of(child) == 0 && region.holds(2));

  CHECK(farseal_unmap(region.pager, region.start) == 0);
  for (int round = 0; region.counter("remote_bytes") != 0; ++round) CHECK((usleep(1000), round < 60'000));
}

// The pager has learnt to expect writes, so pages are writable before they are written.
SCENARIO(unsignalled_child_has_a_copy_of_pages_that_are_read_then_written) {
  const Region region;
  const auto add_one = [&] {
    for (size_t index = 0; index < Region::pages; ++index) region.word(index) = region.word(index) + 1;
  };
  region.fill(0);
  add_one();
  add_one();
  CHECK(region.holds(2, 0, Region::local_pages / 2));
  const Gate overwritten;
  const pid_t child = in_child([&] {
    overwritten.pass();
    CHECK(region.holds(2));
    add_one();
    CHECK(region.holds(3));
  });
  add_one();
  add_one();
  overwritten.open();
  CHECK(status_of(child) == 0 && region.holds(4));
}

SCENARIO(child_has_no_descriptor_for_its_parents_memory) {
  const Region region;
  region.fill(1);
  const auto count = [] {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& entry) {
      std::error_code closed;
      return std::filesystem::read_symlink(entry, closed).filename() == "mem";
    });
  };
  if (geteuid() == 0) CHECK(count() == 1);
  CHECK(status_of(in_child([&] { CHECK(geteuid() != 0 || count() == 0); })) == 0);
}

SCENARIO(unsignalled_grandchild_has_its_parents_copy) {
  const Region region;
  region.fill(1);
  CHECK(status_of(in_child([&] {
          CHECK(status_of(in_child([&] { CHECK(region.holds(1)); })) ==
                0);  // before any fault of the child's
          region.fill(2, 100, 600);
          CHECK(madvise(region.start, 50 * page, MADV_DONTNEED) == 0);
          CHECK(status_of(in_child([&] {
                  CHECK(region.is_zero(0, 50) && region.holds(1, 50, 100) && region.holds(2, 100, 600) &&
                        region.holds(1, 600));
                })) == 0);
        })) == 0);
}

// The writer numbers the pages in order, so a copy that was taken at one instant has one step in it.
SCENARIO(unsignalled_fork_beside_a_writer) {
  const Region region;
  region.fill(1);
  std::atomic<bool> done{false};
  std::thread writer([&] {
    for (uint64_t salt = 2; !done; ++salt) region.fill(salt);
  });
  for (int round = 0; round < 5; ++round) {
    CHECK(status_of(in_child([&] {
            const uint64_t salt = region.word(0);
            size_t step = 0;
            while (step < Region::pages && region.word(step) == step + salt) ++step;
            CHECK(region.holds(salt - 1, step));
          })) == 0);
  }
  done = true;
  writer.join();
}

SCENARIO(child_closes_everything_and_execs) {
  const Region region;
  region.fill(1);
  for (int round = 0; round < 5; ++round) {
    CHECK(status_of(in_child([] {
            close_range(3, ~0U, 0);
            if (fork() != 0) wait(nullptr);  // as a daemon does
            execl("/bin/sh", "sh", "-c", "exit 3", nullptr);
          })) == W_EXITCODE(3, 0));
  }
  CHECK(system("exit 0") == 0 && region.holds(1));  // NOLINT(cert-env33-c)
}

SCENARIO(stopped_in_a_child_that_was_denied_the_region) {
  const Region region;
  region.fill(1);
  CHECK(madvise(region.start, 8 * page, MADV_DONTFORK) == 0 && madvise(region.at(4), page, MADV_DOFORK) == 0);
  const int status = status_of(in_child([&] { CHECK(region.holds(1, 8) && region.holds(1, 4, 5)); }));
  CHECK(status == 0);
  const int denied = status_of(in_child([&] { CHECK(region.holds(1, 0, 1)); }));
  _exit(WEXITSTATUS(denied));
}

const Region* touched_early = nullptr;

void register_early_handler() {
  pthread_atfork(nullptr, nullptr, [] {
    if (touched_early != nullptr) touched_early->word(0) = 5;
  });
}

// This runs before any library's constructor.
[[gnu::section(".preinit_array"), gnu::used]] void (*const at_start)() = register_early_handler;

SCENARIO(stopped_in_a_child_with_an_early_handler) {
  const Region region;
  region.fill(1);
  touched_early = &region;
  const int status = status_of(in_child([] {}));
  _exit(WEXITSTATUS(status));
}

SCENARIO(stopped_in_a_child_whose_parent_has_closed) {
  const Gate closed;
  pid_t child = 0;
  {
    const Region region;
    region.fill(1);
    child = in_child([&] {
      closed.pass();
      CHECK(region.holds(1));
    });
  }
  closed.open();
  const int status = status_of(child);
  _exit(WEXITSTATUS(status));
}

}  // namespace
