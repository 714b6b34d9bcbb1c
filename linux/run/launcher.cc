// The `farseal` executable. It becomes the script `farseal-python` beside it, having recorded for
// `farseal run` what that script would change. A plain `farseal run` skips the script.
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "linux/run/caller.h"
#include "linux/run/short_cut.h"

namespace {

using namespace farseal::run;

[[noreturn]] void fail(const char* action, const char* object) {
  const bool is_in_unit = std::getenv("SYSTEMD_EXEC_PID") != nullptr;
  const char* advice = errno == EACCES && is_in_unit
                           ? ". If the unit has NoExecPaths=, add Farseal and its Python to ExecPaths="
                           : "";
  std::fprintf(stderr, "farseal: cannot %s %s: %s%s\n", action, object, std::strerror(errno), advice);
  _exit(1);
}

CallerRecord inherited_state() {
  CallerRecord record;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, &record.blocked_signals, sizeof(uint64_t));
  for (int number = 1; number <= signal_count; ++number) {
    KernelSignalAction action;
    syscall(SYS_rt_sigaction, number, nullptr, &action, sizeof(uint64_t));
    if (action.handler == SIG_IGN) record.ignored_signals |= uint64_t{1} << (number - 1);
  }
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) record.closed_streams |= uint64_t{1} << stream;
  }
  return record;
}

void record_caller(const CallerRecord& record) {
  signal(SIGXFSZ, SIG_IGN);
  FILE* file = fdopen(memfd_create("farseal-caller", MFD_CLOEXEC), "w");
  if (file == nullptr) fail("record", "the environment (see ulimit -n)");
  std::fwrite(&record, sizeof(record), 1, file);
  for (char** entry = environ; *entry != nullptr; ++entry)
    std::fwrite(*entry, std::strlen(*entry) + 1, 1, file);
  if (std::fflush(file) != 0 || std::ferror(file) != 0) fail("record", "the environment (see ulimit -f)");
  const int kept = fcntl(fileno(file), F_DUPFD, STDERR_FILENO + 1);
  if (kept < 0) fail("record", "the environment (see ulimit -n)");
  std::fclose(file);
  char number[16];
  std::snprintf(number, sizeof(number), "%d", kept);
  setenv(caller_variable, number, 1);
}

// Returns if this is not the case for it.
void take_short_cut(const char* folder, char* const* words) {
  auto arguments = supervisors_arguments(words);
  if (!arguments) return;
  std::string supervisor = std::string(folder) + "/../libexec/farseal-run";
  std::vector<char*> argv{supervisor.data()};
  for (std::string& argument : *arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  for (const int number : {SIGPIPE, SIGXFSZ}) signal(number, SIG_DFL);
  execv(argv[0], argv.data());
}

}  // namespace

int main(int argc, char** argv) {
  const auto* started_as = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  char folder[PATH_MAX];
  if (realpath(started_as, folder) == nullptr) fail("find", started_as);
  *std::strrchr(folder, '/') = '\0';
  char script[PATH_MAX + 16];
  std::snprintf(script, sizeof(script), "%s/farseal-python", folder);
  if (argc > 1 && std::strcmp(argv[1], "run") == 0) {
    const CallerRecord record = inherited_state();
    record_caller(record);
    if (record.closed_streams == 0) take_short_cut(folder, argv + 2);
  }
  // A node unblocks these once it can reload and drain. Until then they would kill it.
  if (argc > 1 && std::strcmp(argv[1], "memnode") == 0) {
    sigset_t deferred;
    sigemptyset(&deferred);
    for (const int number : {SIGHUP, SIGUSR1}) sigaddset(&deferred, number);
    sigprocmask(SIG_BLOCK, &deferred, nullptr);
  }
  argv[0] = script;
  execv(script, argv);
  fail("start", script);
}
