// An ordinary Linux program that checks how the kernel beneath it behaves.
#include <ftw.h>
#include <sys/stat.h>

#include <climits>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

constexpr size_t most_behaviours = 512;
constexpr const char* after_execve_option = "--after-execve";

const Behaviour* known[most_behaviours];
size_t known_count;
const Behaviour* chosen[most_behaviours];
size_t chosen_count;
size_t current;
const char* reason_to_skip;

char first_folder[PATH_MAX];
char scratch_folder[PATH_MAX];
bool inherited[descriptor_limit];

bool choose(const char* name_or_group) {
  const size_t length = strlen(name_or_group);
  const size_t count_before = chosen_count;
  for (size_t index = 0; index < known_count; ++index) {
    const char* name = known[index]->name;
    if (strncmp(name, name_or_group, length) != 0 || (name[length] != '\0' && name[length] != '.')) continue;
    CHECK(chosen_count < most_behaviours);
    chosen[chosen_count++] = known[index];
  }
  return chosen_count > count_before;
}

void enter_scratch_folder() {
  const char* parent = getenv("TMPDIR");
  snprintf(scratch_folder, sizeof(scratch_folder), "%s/conformance-XXXXXX",
           parent != nullptr && *parent != '\0' ? parent : "/tmp");
  CHECK(mkdtemp(scratch_folder) != nullptr && chdir(scratch_folder) == 0);
}

bool remove_scratch_folder() {
  const auto remove_entry = [](const char* path, const struct stat*, int, FTW*) { return remove(path); };
  const bool removed =
      chdir(first_folder) == 0 && nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0;
  scratch_folder[0] = '\0';
  return removed;
}

void reset_signals() {
  for (int number = 1; number < NSIG; ++number) {
    signal(number, SIG_IGN);  // discards it if it is pending
    signal(number, SIG_DFL);
  }
  const sigset_t none = set_of({});
  CHECK(sigprocmask(SIG_SETMASK, &none, nullptr) == 0);
}

void run_chosen() {
  CHECK(getcwd(first_folder, sizeof(first_folder)) != nullptr);
  for (int number = 0; number < descriptor_limit; ++number) inherited[number] = fcntl(number, F_GETFD) >= 0;
  for (; current < chosen_count; ++current) {
    reason_to_skip = nullptr;
    reset_signals();
    umask(022);
    enter_scratch_folder();
    chosen[current]->run();
    for (int number = 0; number < descriptor_limit; ++number) {
      if (!inherited[number]) close(number);
    }
    CHECK(remove_scratch_folder());
    if (reason_to_skip != nullptr) {
      printf("skipped %s: %s\n", chosen[current]->name, reason_to_skip);
    } else {
      printf("ok %s\n", chosen[current]->name);
    }
    fflush(stdout);
  }
}

int run(int argc, char** argv) {
  if (argc < 2) {
    fputs("usage: conformance --list | GROUP... | GROUP.BEHAVIOUR...\n", stderr);
    return 2;
  }
  if (strcmp(argv[1], "--list") == 0) {
    for (size_t index = 0; index < known_count; ++index) puts(known[index]->name);
    return 0;
  }
  const bool after_execve = strcmp(argv[1], after_execve_option) == 0;
  if (after_execve) CHECK(argc > 3 && strcmp(argv[0], "another name") == 0 && *argv[2] == '\0');
  for (int index = after_execve ? 3 : 1; index < argc; ++index) {
    if (!choose(argv[index])) {
      fprintf(stderr, "conformance: no group or behaviour is called '%s'; try --list\n", argv[index]);
      return 2;
    }
  }
  if (after_execve) {
    check_after_execve();
    printf("ok %s\n", chosen[current++]->name);
    fflush(stdout);
  }
  run_chosen();
  return 0;
}

}  // namespace

Behaviour::Behaviour(const char* full_name, void (*body)()) : name(full_name), run(body) {
  CHECK(known_count < most_behaviours);
  known[known_count++] = this;
}

void fail(const char* file, int line, const char* condition) {
  const int error = errno;
  fprintf(stderr, "%s:%d: %s failed: %s (errno %d, %s)\n", file, line,
          current < chosen_count ? chosen[current]->name : "conformance", condition, error, strerror(error));
  if (scratch_folder[0] != '\0') remove_scratch_folder();
  _Exit(1);
}

void skip(const char* why) { reason_to_skip = why; }

void continue_after_execve(char* const* environment) {
  const char* arguments[most_behaviours + 4] = {"another name", after_execve_option, ""};
  for (size_t index = current; index < chosen_count; ++index) {
    arguments[3 + index - current] = chosen[index]->name;
  }
  CHECK(remove_scratch_folder());
  execve("/proc/self/exe", const_cast<char**>(arguments), environment);
  fail(__FILE__, __LINE__, "execve");
}

}  // namespace conformance

int main(int argc, char** argv) { return conformance::run(argc, argv); }
