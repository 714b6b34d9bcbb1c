// What `farseal run` becomes: farseal-run [--no-orphans] NAME=VALUE... -- PROGRAM ARGS..., with the paging
// options. With --no-orphans the program's end is the end of every process that it has started.
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/posix/error.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"
#include "launch/linux_options.h"
#include "launch/status_socket.h"
#include "linux/run/proc.h"
#include "linux/run/program.h"
#include "linux/run/sandbox.h"
#include "linux/run/service.h"
#include "linux/run/supervisor.h"
#include "linux/stats_file.h"

namespace farseal::run {
namespace {

void report(const std::exception& error) { posix::log(error.what(), advice_on_error(error.what())); }

// Leaves `words` at the program.
launch::Options parse_options(char**& words) {
  std::vector<const char*> named;
  for (; *words != nullptr && std::string_view(*words) != "--"; ++words) named.push_back(*words);
  if (*words == nullptr || *++words == nullptr) posix::fail("this program is for `farseal run` to start");
  named.push_back(nullptr);
  return launch::options_from(named.data(), launch::Options(launch::run));
}

// Away from the terminal's signals, with room for five descriptors a process, and as the agents' parent.
void become_supervisor() {
  sigset_t signals = posix::asynchronous_signals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_NAME, "farseal-pager");
  prctl(PR_SET_DUMPABLE, 0);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  setsid();
}

void supervise(const launch::Options& options, const Kernel& kernel, Front& front, Program& program,
               const std::vector<int>& inherited) {
  std::optional<Monitor> monitor;
  if (!front.exists()) monitor.emplace();
  linux_host::Attachment attachment(options, 0, linux_host::SpareCore::no);
  FaultServer server(attachment, kernel);
  std::optional<linux_host::StatsFile> stats;
  if (options.is_given("stats"))
    stats.emplace(std::string(options.text("stats")).c_str(), attachment.block().status);
  let_go_of(inherited);
  Supervisor supervisor(kernel, server, front, program.pid());
  const launch::StatusSocket status({.kind = "run",
                                     .status = attachment.block().status,
                                     .command = front.pid(),
                                     .program = program.pid(),
                                     .processes = &supervisor.process_count(),
                                     .resize = [&](u64 bytes) { return supervisor.resize(bytes); }});

  front.introduce(program.pid());
  program.start();
  try {
    supervisor.run();
  } catch (const std::exception& error) {
    report(error);
    linux_host::StatsFile::write_all();
    monitor.reset();
    _exit(FARSEAL_EXIT_STOPPED);  // and the kernel kills all that we trace
  }
}

void run(char** words) {
  const bool allows_orphans = *words == nullptr || std::string_view(*words) != "--no-orphans";
  if (!allows_orphans) ++words;
  const launch::Options options = parse_options(words);
  const Caller caller = Caller::recall();
  require_own_proc();
  const Kernel kernel = Kernel::probe();
  const std::vector<int> inherited = inherited_descriptors();
  if (allows_orphans && should_become_program()) {
    Program program = Program::in_place(words, kernel, caller);
    Front front = Front::none(program.pid());
    become_supervisor();
    keep_messages_from_client();
    try {
      return supervise(options, kernel, front, program, inherited);
    } catch (const std::exception& error) {
      report(error);  // before the command ends, upon which the manager may kill us
      _exit(1);
    }
  }
  Front front = Front::split_off(allows_orphans);
  Program program = Program::as_child(words, kernel, caller, front.pid());
  become_supervisor();
  supervise(options, kernel, front, program, inherited);
  front.report_finish();
}

}  // namespace
}  // namespace farseal::run

int main(int /*argc*/, char** argv) {
  try {
    farseal::run::run(argv + 1);
  } catch (const std::exception& error) {
    farseal::run::report(error);
    return 1;
  }
}
