#include <spawn.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <thread>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

SCENARIO(each_side_of_a_fork_has_its_own_data) {
  const Pages pages = Pages::map(many_pages).fill(1);
  pages.part(0, 8).check(1);  // so that some are clean, some dirty and most absent
  const auto diverge = [&](uint64_t generation) {
    pages.check(1);
    pages.fill(generation).check(generation);
    CHECK(status_of(in_child([&] { pages.check(generation); })) == 0);
  };
  const pid_t by_libc = in_child([&] { diverge(2); });
  const auto raw = static_cast<pid_t>(syscall(SYS_fork));
  diverge(raw == 0 ? 3 : 4);
  if (raw == 0) _exit(0);
  CHECK(status_of(by_libc) == 0 && status_of(raw) == 0);
  CHECK(waitpid(-1, nullptr, __WALL) == -1 && errno == ECHILD);
  pages.check(4);
}

SCENARIO(a_child_gets_only_what_was_advised) {
  const Pages pages = Pages::map(3 * many_pages).fill(1);
  const Pages wiped = pages.part(0, many_pages);
  const Pages withheld = pages.part(many_pages, many_pages);
  CHECK(madvise(pages.words, pages.bytes(), MADV_WIPEONFORK) == 0);
  CHECK(madvise(withheld.words, 2 * withheld.bytes(), MADV_KEEPONFORK) == 0);
  CHECK(madvise(withheld.words, withheld.bytes(), MADV_DONTFORK) == 0);
  CHECK(status_of(in_child([&] {
          wiped.check(0);
          Pages::map(many_pages, read_write, anonymous | MAP_FIXED_NOREPLACE, withheld.words).check(0);
          pages.part(2 * many_pages, many_pages).check(1);
        })) == 0);
  pages.check(1);
}

SCENARIO(a_child_outlives_its_parent) {
  int verdict[2];
  CHECK(pipe(verdict) == 0);
  const pid_t parent = in_child([&] {
    const Pages pages = Pages::map(many_pages).fill(1);
    const pid_t own = getpid();
    in_child([&] {
      while (getppid() == own) usleep(1000);
      pages.check(1);
      CHECK(write(verdict[1], "", 1) == 1);
    });
    pages.fill(2);
  });
  close(verdict[1]);
  char passed = 1;
  CHECK(status_of(parent) == 0 && read(verdict[0], &passed, 1) == 1);
}

void allocate_until(const std::stop_token& stop) {
  for (uint64_t round = 1; !stop.stop_requested(); ++round) {
    std::vector<uint64_t> small(round % 50 * page_words);
    const Pages mapped = Pages::map(1 + round % 20).fill(round);
    Pages{small.data(), round % 50}.fill(round).check(round);
    mapped.check(round);
    munmap(mapped.words, mapped.bytes());
  }
}

SCENARIO(forks_while_other_threads_allocate) {
  const Pages pages = Pages::map(many_pages).fill(1);
  const std::jthread threads[]{std::jthread(allocate_until), std::jthread(allocate_until)};
  for (size_t round = 0; round < 12; ++round) {
    const Pages some = pages.part(round * many_pages / 16, many_pages / 16);
    CHECK(status_of(in_child([&] {
            some.check(1);
            std::vector<uint64_t> own(20 * page_words);
            Pages{own.data(), 20}.fill(2).check(2);
          })) == 0);
  }
}

SCENARIO(a_busy_child_dies_or_executes_at_any_moment) {
  const Pages pages = Pages::map(many_pages).fill(1);
  for (unsigned round = 0; round < 16; ++round) {
    const pid_t child = in_child([&] {
      std::thread(allocate_until, std::stop_token()).detach();
      std::thread([&] {
        usleep(round * 500);
        if (round % 2 == 0) execl("/bin/true", "true", nullptr);
      }).detach();
      allocate_until({});
    });
    if (round % 2 == 1) usleep(round * 500);
    if (round % 2 == 1) kill(child, SIGKILL);
    CHECK(status_of(child) == (round % 2 == 1 ? SIGKILL : 0));
  }
  pages.check(1);
}

// The thread takes its leader's id, and the kill may keep the supervisor from hearing which thread that was.
SCENARIO(a_child_is_killed_as_its_thread_executes) {
  const Pages pages = Pages::map(many_pages).fill(1);
  for (unsigned round = 0; round < 48; ++round) {
    std::array<int, 2> ends{};
    CHECK(pipe2(ends.data(), O_CLOEXEC) == 0);
    const pid_t child =
        in_child([] { std::thread([] { execl("/bin/sleep", "sleep", "60", nullptr); }).join(); });
    close(ends[1]);
    char none = 0;
    CHECK(read(ends[0], &none, 1) == 0);  // the pipe closes in the middle of the exec
    CHECK(kill(child, SIGKILL) == 0 && status_of(child) == SIGKILL);
    close(ends[0]);
  }
  pages.check(1);
}

SCENARIO(a_group_is_killed_while_it_forks) {
  const Pages pages = Pages::map(many_pages).fill(1);
  for (unsigned round = 0; round < 24; ++round) {
    const pid_t child = in_child([] {
      for (setpgid(0, 0);;) status_of(in_child([] {}));
    });
    setpgid(child, child);
    usleep(2000 + round * 170);
    CHECK(kill(-child, SIGKILL) == 0 && status_of(child) == SIGKILL);
  }
  pages.check(1);
}

SCENARIO(exec_spawn_and_system) {
  const Pages pages = Pages::map(many_pages).fill(1);
  std::string self(page, 0);
  CHECK(readlink("/proc/self/exe", self.data(), self.size()) > 0);
  std::string name = "read_write_and_recv";
  std::string count = std::to_string(many_pages);
  char* const argv[]{self.data(), name.data(), count.data(), nullptr};
  push_out();
  pid_t spawned = 0;
  CHECK(posix_spawn(&spawned, "/no/such/program", nullptr, nullptr, argv, environ) == ENOENT);
  CHECK(posix_spawn(&spawned, argv[0], nullptr, nullptr, argv, environ) == 0 && status_of(spawned) == 0);
  CHECK(WEXITSTATUS(std::system("echo passed | cat; exit 3")) == 3);
  pages.check(1);
  execv(argv[0], argv);
  CHECK(false);
}

}  // namespace
