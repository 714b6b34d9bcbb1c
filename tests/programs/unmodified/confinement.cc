// Programs that restrict themselves, or change their namespaces, and then fork, execute or go on.
#include <sched.h>
#include <sys/resource.h>

#include <cerrno>
#include <fstream>
#include <thread>

#include "tests/programs/unmodified/scenario.h"

namespace {

constexpr int new_time_namespace = 0x80;
constexpr uint32_t refusal = SECCOMP_RET_ERRNO | EPERM;

void page_through() { Pages::map(many_pages).fill(2).check(2); }

// Both sides get back what was absent at the fork, and page more.
void fork_after(const std::function<void()>& change) {
  const Pages early = Pages::map(many_pages).fill(1);
  change();
  const auto go_on = [&] {
    early.check(1);
    page_through();
  };
  CHECK(status_of(in_child(go_on)) == 0);
  go_on();
}

void execute_after(const std::function<void()>& change) {
  change();
  execl("/proc/self/exe", "", "alone_pages", std::to_string(many_pages).c_str(), nullptr);
  CHECK(false);
}

void skip_unless(bool is_possible) {
  if (is_possible) return;
  std::printf("refused: %m\n");
  std::exit(0);
}

void refuse_writable_code() {
  constexpr int set_mdwe = 65;
  skip_unless(prctl(set_mdwe, 1, 0, 0, 0) == 0);
}

void limit_descriptors(rlim_t count) {
  const rlimit limit{count, count};
  CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

void use_every_descriptor() {
  limit_descriptors(16);
  while (dup(0) >= 0) continue;
}

constexpr time_t clock_offset = 1'000'000'000;

void unshare_time() {
  skip_unless(unshare(new_time_namespace) == 0);
  CHECK((std::ofstream("/proc/self/timens_offsets") << "boottime " << clock_offset << " 0" << std::endl));
}

bool is_in_time_namespace() {
  timespec now{};
  CHECK(clock_gettime(CLOCK_BOOTTIME, &now) == 0);
  return now.tv_sec >= clock_offset;
}

// Opens one of the namespaces of a child that has unshared them.
int namespace_of_child(int flags, const std::string& name) {
  const pid_t child = in_child([&] {
    if (unshare(flags) == 0) raise(SIGSTOP);
  });
  int status = 0;
  CHECK(waitpid(child, &status, WUNTRACED) == child);
  skip_unless(WIFSTOPPED(status));
  const int opened = open(("/proc/" + std::to_string(child) + "/ns/" + name).c_str(), O_RDONLY);
  CHECK(opened >= 0 && kill(child, SIGKILL) == 0);
  status_of(child);
  return opened;
}

SCENARIO(alone_pages) { page_through(); }

SCENARIO(alone_confined_executes_under_mdwe) { execute_after(refuse_writable_code); }
SCENARIO(alone_confined_forks_under_mdwe) { fork_after(refuse_writable_code); }

SCENARIO(alone_confined_forks_without_socketpair) {
  fork_after([] { forbid(SYS_socketpair, refusal); });
}
SCENARIO(alone_confined_forks_without_recvmsg) {
  fork_after([] { forbid(SYS_recvmsg, refusal); });
}
SCENARIO(alone_confined_forks_without_pidfd_open) {
  fork_after([] { forbid(SYS_pidfd_open, refusal); });
}
SCENARIO(alone_confined_forks_with_every_descriptor_used) { fork_after(use_every_descriptor); }
SCENARIO(alone_confined_forks_with_no_descriptor_allowed) {
  fork_after([] { limit_descriptors(0); });
}
SCENARIO(alone_confined_forks_with_two_descriptors_allowed) {
  fork_after([] { limit_descriptors(2); });
}
SCENARIO(alone_confined_executes_with_every_descriptor_used) { execute_after(use_every_descriptor); }

SCENARIO(alone_confined_joins_a_time_namespace) {
  fork_after([] {
    unshare_time();
    CHECK(setns(open("/proc/self/ns/time_for_children", O_RDONLY), 0) == 0 && is_in_time_namespace());
  });
}
SCENARIO(alone_confined_cannot_join_a_time_namespace_with_threads) {
  unshare_time();
  const int space = open("/proc/self/ns/time_for_children", O_RDONLY);
  std::thread([&] { CHECK(setns(space, 0) == -1 && errno == EUSERS); }).join();
  page_through();
}
SCENARIO(alone_confined_forks_into_a_time_namespace) {
  fork_after(unshare_time);
  CHECK(status_of(in_child([] { CHECK(is_in_time_namespace()); })) == 0);
}
SCENARIO(alone_confined_unshares_its_memory) {
  fork_after([] { CHECK(unshare(CLONE_VM | CLONE_SIGHAND | CLONE_FILES | CLONE_FS) == 0); });
}
SCENARIO(alone_confined_joins_a_mount_namespace) {
  fork_after([] { CHECK(setns(namespace_of_child(CLONE_NEWNS, "mnt"), CLONE_NEWNS) == 0); });
}
SCENARIO(alone_confined_joins_a_user_namespace) {
  fork_after([] { CHECK(setns(namespace_of_child(CLONE_NEWUSER, "user"), CLONE_NEWUSER) == 0); });
}
SCENARIO(alone_confined_unshares_its_users) {
  fork_after([] { skip_unless(unshare(CLONE_NEWUSER) == 0); });
}

SCENARIO(alone_executes_into_a_time_namespace) { execute_after(unshare_time); }

SCENARIO(alone_joins_a_time_namespace_before_its_pid_namespace_has_an_init) {
  unshare_time();
  CHECK(unshare(CLONE_NEWPID) == 0);
  if (setns(open("/proc/self/ns/time_for_children", O_RDONLY), 0) != 0) std::printf("%m\n");
  CHECK(status_of(in_child([] { CHECK(getpid() == 1); })) == 0);
}

// FORBIDDEN is a system call's number, and the filter kills for it if KILLS is set.
void forbid_as_told() {
  forbid(std::stoi(std::getenv("FORBIDDEN")),
         std::getenv("KILLS") != nullptr ? SECCOMP_RET_KILL_PROCESS : refusal);
}
SCENARIO(alone_forks_behind_a_filter) { fork_after(forbid_as_told); }
SCENARIO(alone_executes_behind_a_filter) { execute_after(forbid_as_told); }

}  // namespace
