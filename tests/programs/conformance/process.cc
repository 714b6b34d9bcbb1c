#include <elf.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <climits>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

constexpr int kept_descriptor = 100;
constexpr int closed_descriptor = 101;
constexpr const char* greeting = "GREETING=a b=c";

int survives_only_without_execve = 0;

BEHAVIOUR(process, identity) {
  utsname names{};
  CHECK(uname(&names) == 0 && strcmp(names.sysname, "Linux") == 0 && strcmp(names.machine, "x86_64") == 0);
  CHECK(atoi(names.release) >= 3 && getpid() > 0 && gettid() == getpid() && getppid() != getpid());
}

BEHAVIOUR(process, limits) {
  rlimit original{};
  rlimit seen{};
  CHECK(getrlimit(RLIMIT_NOFILE, &original) == 0 && original.rlim_cur <= original.rlim_max);
  const rlimit lower{100, original.rlim_max};
  const rlimit inverted{100, 99};
  CHECK(setrlimit(RLIMIT_NOFILE, &lower) == 0 && sysconf(_SC_OPEN_MAX) == 100);
  CHECK_FAILS(setrlimit(RLIMIT_NOFILE, &inverted), EINVAL);
  CHECK(prlimit(getpid(), RLIMIT_NOFILE, &original, &seen) == 0 && seen.rlim_cur == 100);
  CHECK(getrlimit(RLIMIT_STACK, &seen) == 0 && seen.rlim_cur >= mebibyte);
  CHECK_FAILS(getrlimit(RLIM_NLIMITS, &seen), EINVAL);
}

BEHAVIOUR(process, auxiliary_vector) {
  CHECK(getauxval(AT_PAGESZ) == page && getauxval(AT_UID) == getuid() && getauxval(AT_EGID) == getegid());
  CHECK(getauxval(AT_RANDOM) != 0 && !is_zero(reinterpret_cast<char*>(getauxval(AT_RANDOM)), 16));
  CHECK(getauxval(AT_EXECFN) != 0 && *reinterpret_cast<char*>(getauxval(AT_EXECFN)) != '\0');
  Elf64_Ehdr header{};
  Elf64_Phdr first{};
  const int file = open("/proc/self/exe", O_RDONLY);
  CHECK(read(file, &header, sizeof(header)) == sizeof(header) && getauxval(AT_PHNUM) == header.e_phnum);
  CHECK(pread(file, &first, sizeof(first), static_cast<off_t>(header.e_phoff)) == sizeof(first));
  CHECK(memcmp(reinterpret_cast<void*>(getauxval(AT_PHDR)), &first, sizeof(first)) == 0);
  CHECK(getauxval(AT_PHENT) == sizeof(first) && getauxval(AT_ENTRY) % page == header.e_entry % page);
}

bool thread_is_called(const char* expected) {
  char name[16];
  return prctl(PR_GET_NAME, name) == 0 && strcmp(name, expected) == 0;
}

BEHAVIOUR(process, thread_names) {
  char original[16];
  CHECK(prctl(PR_GET_NAME, original) == 0 && original[0] != '\0');
  CHECK(prctl(PR_SET_NAME, "longer than fifteen bytes") == 0 && thread_is_called("longer than fif"));
  in_parallel(1, [](int) {
    CHECK(thread_is_called("longer than fif"));
    CHECK(pthread_setname_np(pthread_self(), "worker") == 0 && thread_is_called("worker"));
  });
  CHECK(thread_is_called("longer than fif") && prctl(PR_SET_NAME, original) == 0);
}

BEHAVIOUR(process, loading_a_library) {
  if (is_static()) return skip("the program is linked statically");
  const auto load_library = DYNAMIC_ONLY(dlopen);
  void* library = load_library("libm.so.6", RTLD_NOW);
  CHECK(library != nullptr);
  const auto cube_root = reinterpret_cast<double (*)(double)>(dlsym(library, "cbrt"));
  CHECK(cube_root != nullptr && cube_root(8) == 2);
  push_everything_out();
  CHECK(cube_root(64) == 4 && dlclose(library) == 0 && load_library("./missing.so", RTLD_NOW) == nullptr);
}

BEHAVIOUR(process, execve_refusals) {
  const auto execute = [](const char* path) { return execl(path, path, nullptr); };
  const int file = create_file("text", "neither ELF nor a script\n");
  CHECK(fcntl(file, F_SETFD, FD_CLOEXEC) == 0 && close(create_file("junk", "nor is this\n")) == 0);
  CHECK_FAILS(execute("missing"), ENOENT);
  CHECK_FAILS(execute("text/below"), ENOTDIR);
  CHECK_FAILS(execute("junk"), EACCES);
  CHECK_FAILS(execute("."), EACCES);
  CHECK(chmod("junk", 0700) == 0);
  const int expected = access("junk", X_OK) == 0 ? ENOEXEC : EACCES;  // the folder may be mounted noexec
  CHECK_FAILS(execute("junk"), expected);
  char long_line[300] = "#!";
  memset(long_line + 2, '/', sizeof(long_line) - 3);
  for (const char* line : {"#! \n", static_cast<const char*>(long_line)}) {
    CHECK(close(create_file("script", line)) == 0 && chmod("script", 0700) == 0);
    CHECK_FAILS(execute("script"), expected);
    CHECK(unlink("script") == 0);
  }
  CHECK(reads(file, "neither ELF nor a script\n"));
}

BEHAVIOUR(process, pointers_count_as_arguments) {
  constexpr size_t count = 800'000;  // their pointers pass 6 MiB, which Linux never allows
  auto* words = reinterpret_cast<char**>(map((count + 1) * sizeof(char*)));
  char empty = '\0';
  for (size_t index = 0; index < count; ++index) words[index] = &empty;
  CHECK_FAILS(execve("/proc/self/exe", words, words), E2BIG);
  unmap(static_cast<void*>(words), (count + 1) * sizeof(char*));
}

BEHAVIOUR(process, execve) {
  const int file = create_file("a", "0123456789");
  CHECK(dup2(file, kept_descriptor) == kept_descriptor && lseek(file, 4, SEEK_SET) == 4);
  CHECK(dup3(file, closed_descriptor, O_CLOEXEC) == closed_descriptor && close(file) == 0);
  count_deliveries(SIGUSR1);
  signal(SIGUSR2, SIG_IGN);
  block({SIGHUP});
  umask(077);
  survives_only_without_execve = 1;
  const Thread doomed([] { sleep_for(hour); });
  char process[32];
  char scratch_parent[PATH_MAX];
  const char* parent = getenv("TMPDIR");
  snprintf(process, sizeof(process), "PROCESS=%d", getpid());
  snprintf(scratch_parent, sizeof(scratch_parent), "TMPDIR=%s", parent != nullptr ? parent : "");
  char* const environment[] = {const_cast<char*>(greeting), process, scratch_parent, nullptr};
  continue_after_execve(environment);
}

}  // namespace

void check_after_execve() {
  CHECK(environ[0] != nullptr && strcmp(environ[0], greeting) == 0);
  const char* process = getenv("PROCESS");
  CHECK(process != nullptr && atoi(process) == getpid() && gettid() == getpid() && environ[3] == nullptr);
  CHECK(survives_only_without_execve == 0 && umask(022) == 077);
  CHECK(reads(kept_descriptor, "456789") && close(kept_descriptor) == 0);
  CHECK_FAILS(close(closed_descriptor), EBADF);
  CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN && is_blocked(SIGHUP));
}

}  // namespace conformance
