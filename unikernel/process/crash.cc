#include "unikernel/process/crash.h"

#include "unikernel/files/regular_file.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/waiting.h"
#include "unikernel/shutdown.h"
#include "unikernel/unwind/backtrace.h"

namespace farseal::kernel {
namespace {

class CrashedProgram final : public unwind::Program {
 public:
  std::optional<unwind::Code> code_at(u64 address) override {
    const Region* region = regions().find(address);
    if (region == nullptr || region->file == nullptr) return std::nullopt;
    const std::span<const u8> file = region->file->untouched_image();
    return unwind::Code{file, address - region->file_origin, mapped_name(*region->file)};
  }
  std::optional<u64> read_word(u64 address) override { return read_program<u64>(address); }
  void print(const Text& line) override { report(line); }
};

bool is_crashing;
int last_fault_signal;
constinit Text last_fault;

}  // namespace

bool is_crash(int signal) {
  constexpr std::array crashes{SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                               SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};
  return std::ranges::find(crashes, signal) != crashes.end();
}

void crash(int signal, const Text& cause) {
  stand_still_if_crashing();
  is_crashing = true;
  Thread& thread = current_thread();
  report(cause);
  report(Text("backtrace of thread ", thread.id, " (", thread.name.data(), "):"));
  const TrapFrame& at = thread.frame();
  CrashedProgram program;
  unwind::print_backtrace(program, {{at.rax, at.rdx, at.rcx, at.rbx, at.rsi, at.rdi, at.rbp, at.rsp, at.r8,
                                     at.r9, at.r10, at.r11, at.r12, at.r13, at.r14, at.r15, at.rip}});
  exit_program(128 + signal);
}

void die_of(const siginfo_t& info) {
  const int signal = info.si_signo;
  const bool from_itself = info.si_code <= 0 && info.si_pid == process_id;
  Text cause(from_itself ? "the program sent itself signal " : "the program was ended by signal ", signal);
  if (signal == SIGABRT) cause = Text("the program aborted");
  if (signal == last_fault_signal) cause.add(" after handling this ", last_fault);
  if (is_crash(signal)) crash(signal, cause);
  // A closed pipe is the usual end of a pipeline, and whoever sent a signal from outside knows of it.
  const bool from_outside = info.si_code == SI_USER && info.si_pid == 0;
  if (signal != SIGPIPE && !from_outside) report(cause);
  exit_program(128 + signal);
}

void remember_fault(int signal, const Text& cause) {
  last_fault_signal = signal;
  last_fault = cause;
}

void stand_still_if_crashing() {
  while (is_crashing) sleep_until(never, Sleep::through_signals);
}

}  // namespace farseal::kernel
