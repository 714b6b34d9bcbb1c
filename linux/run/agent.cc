#include "linux/run/agent.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>

#include "linux/descriptors.h"
#include "linux/run/call_names.h"
#include "linux/run/filter.h"
#include "linux/run/kernel.h"
#include "linux/run/proc.h"

// It starts with a syscall instruction for borrowed threads. The loop needs no stack, and ends at a negative
// number.
asm(R"(
  .pushsection .rodata
agent_code:
  syscall
0:
  int3
agent_loop:
  lea agent_code + 4096(%rip), %rbx
1:
  mov (%rbx), %rax
  test %rax, %rax
  js 0b
  mov 8(%rbx), %rdi
  mov 16(%rbx), %rsi
  mov 24(%rbx), %rdx
  mov 32(%rbx), %r10
  mov 40(%rbx), %r8
  mov 48(%rbx), %r9
  syscall
  mov %rax, 56(%rbx)
  add $64, %rbx
  jmp 1b
agent_end:
  .popsection
)");
extern "C" [[gnu::visibility("hidden")]] const char agent_code[], agent_loop[], agent_end[];

namespace farseal::run {
namespace {

using linux_host::Rights;

u64 checked_result(i64 result, const char* action) {
  if (result < 0) posix::fail("cannot ", action, ": ", std::strerror(static_cast<int>(-result)));
  return result;
}

template <typename T>
T* pointer(u64 address) {
  return reinterpret_cast<T*>(address);
}

// ptrace can write to code that is not writable, which a process under PR_SET_MDWE could not make executable.
void write_code(const Tracee& tracee, u64 mapping) {
  for (const char* at = agent_code; at < agent_end; at += sizeof(u64)) {
    u64 word = 0;
    std::memcpy(&word, at, std::min<size_t>(sizeof(word), agent_end - at));
    tracee.request(PTRACE_POKETEXT, mapping + (at - agent_code), word);
  }
}

// Then the agent would be its child anyway, and wait() would wait for it.
bool adopts_orphans(Borrowed& thread, u64 site, u64 spare_word) {
  u64 is_subreaper = 0;
  thread.call(site, SYS_prctl, {PR_GET_CHILD_SUBREAPER, spare_word});
  thread.tracee().request(PTRACE_PEEKDATA, spare_word, reinterpret_cast<u64>(&is_subreaper));
  return static_cast<u32>(is_subreaper) == 1 || thread.call(site, SYS_getpid, {}) == 1;
}

// A grandchild whose parent has gone becomes the supervisor's child, and not the program's.
Tracee clone_twice(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile, u64 site) {
  i64 middles_name = 0;
  i64 agents_name = 0;
  const Tracee middle = thread.clone(site, middles_name);
  const Tracee agent = Borrowed(middle, waiter, meanwhile).clone(site, agents_name);
  kill(middle.tid, SIGKILL);
  waitpid(middle.tid, nullptr, __WALL);
  try {
    thread.call(site, SYS_wait4, {static_cast<u64>(middles_name), 0, __WALL});
  } catch (...) {
    kill(agent.tid, SIGKILL);
    throw;
  }
  return agent;
}

}  // namespace

u64 Agent::map_into(Borrowed& thread) {
  constexpr u64 syscall_instruction = 0x050f;
  const Tracee& tracee = thread.tracee();
  const u64 site = thread.next_instruction();
  u64 original = 0;
  tracee.request(PTRACE_PEEKTEXT, site, reinterpret_cast<u64>(&original));
  tracee.request(PTRACE_POKETEXT, site, syscall_instruction);
  const Arguments anywhere{0, mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, ~u64{0}};
  const u64 mapping = checked_result(thread.call(site, SYS_mmap, anywhere), "map memory");

  const Arguments code{mapping, page_bytes, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                       ~u64{0}};
  checked_result(thread.call(site, SYS_mmap, code), "map code");
  write_code(tracee, mapping);
  tracee.request(PTRACE_POKETEXT, site, original);
  return mapping;
}

Agent::Agent(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile, u64 mapping)
    : mapping_(mapping), program_(thread.tracee().tid) {
  static_assert(sizeof(Call) == 64 && calls_offset == 4096, "the code says so");
  if (thread.has_filters_suspended())
    write_code(thread.tracee(), mapping);  // the program may have changed it
  i64 name = 0;
  const Tracee agent = adopts_orphans(thread, mapping, mapping + data_offset)
                           ? thread.clone(mapping, name)
                           : clone_twice(thread, waiter, meanwhile, mapping);
  try {
    Registers registers = agent.registers();
    registers.rip = mapping + (agent_loop - agent_code);
    registers.orig_rax = ~u64{0};
    agent.set_registers(registers);
    // It stops at its exit, so that we can tell which call a filter has killed it for.
    agent.request(PTRACE_SETOPTIONS, 0,
                  tracing_options | (thread.has_filters_suspended() ? PTRACE_O_SUSPEND_SECCOMP : 0));
    pid_ = agent.tid;
    handle_ = linux_host::open_pidfd(pid_);
    posix::checked(handle_.get(), "open a pidfd");
    add(SYS_setsid, {});
    add(SYS_chdir, {place("/")});
    add(SYS_prctl, {PR_SET_NAME, place("farseal-agent")});
    require("close descriptors", SYS_close_range, {0, ~0U, CLOSE_RANGE_UNSHARE});
  } catch (...) {
    kill(agent.tid, SIGKILL);
    throw;
  }
}

// Until it has ended, the program's executable is busy and its mapped files are locked.
Agent::~Agent() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  for (int status = 0; waitpid(pid_, &status, __WALL) > 0 && WIFSTOPPED(status);)
    ptrace(PTRACE_CONT, pid_, 0, 0);
}

void Agent::start_batch() {
  if (!std::exchange(has_run_, false)) return;
  calls_.clear();
  data_.clear();
}

size_t Agent::add(u64 number, const Arguments& arguments) {
  start_batch();
  calls_.push_back({static_cast<i64>(number), arguments, 0});
  if (number == SYS_ioctl) calls_.back().arguments[5] = agents_mark;
  return calls_.size() - 1;
}

u64 Agent::place_bytes(const void* bytes, size_t count) {
  start_batch();
  const size_t offset = data_.size();
  data_.resize(offset + round_up(count, sizeof(u64)));
  std::memcpy(&data_[offset], bytes, count);
  return mapping_ + data_offset + offset;
}

void Agent::exchange(long direction) {
  const size_t call_bytes = calls_.size() * sizeof(Call);
  const std::array<iovec, 2> ours{{{calls_.data(), call_bytes}, {data_.data(), data_.size()}}};
  const std::array<iovec, 2> theirs{{{pointer<void>(mapping_ + calls_offset), call_bytes},
                                     {pointer<void>(mapping_ + data_offset), data_.size()}}};
  if (syscall(direction, pid_, ours.data(), 2, theirs.data(), 2, 0) !=
      static_cast<long>(call_bytes + data_.size()))
    throw Dead{};
}

// The program can rewrite the agent's code and its list, and may have less privilege than the agent.
bool Agent::is_at_unlisted_call() const {
  const Tracee agent{pid_};
  try {
    if (agent.event_message() != agents_filter_stop) return false;
    Registers registers = agent.registers();
    Arguments arguments{};
    for (size_t index = 0; index < arguments.size(); ++index)
      arguments[index] = argument_of(registers, index);
    return std::ranges::none_of(calls_, [&](const Call& call) {
      return static_cast<u64>(call.number) == registers.orig_rax && call.arguments == arguments;
    });
  } catch (const Gone&) {
    return true;
  }
}

void Agent::run(const std::function<bool()>& meanwhile) {
  add(~u64{0}, {});
  has_run_ = true;
  if (calls_.size() * sizeof(Call) > data_offset - calls_offset || data_.size() > spare_offset - data_offset)
    posix::fail("an agent was given too much to do");
  if (pid_ == 0) throw Dead{};
  if (const int cpu = sched_getcpu();
      std::exchange(cpu_, cpu) != cpu) {  // we wait for it, so it gets our core
    cpu_set_t only{};
    CPU_SET(cpu, &only);
    sched_setaffinity(pid_, sizeof(only), &only);
  }
  exchange(SYS_process_vm_writev);
  // It touches no far page, so nothing that it does waits for us. Other signals are not meant for it.
  for (Stop stop{pid_, 0}; stop.status != W_STOPCODE(SIGTRAP);) {
    ptrace(PTRACE_CONT, pid_, 0, 0);
    pid_t found = 0;
    while (found == 0) found = waitpid(pid_, &stop.status, __WALL | (meanwhile && meanwhile() ? WNOHANG : 0));
    if (found < 0 || stop.has_ended()) note_death();
    if (stop.event() == PTRACE_EVENT_SECCOMP && is_at_unlisted_call()) throw Dead{};
    if (pid_ != 0) require_no_fatal_call(stop);
    if (pid_ == 0 || stop.signal() == SIGSEGV || stop.signal() == SIGILL) throw Dead{};
  }
  exchange(SYS_process_vm_readv);
  for (const Call& call : calls_) {
    const bool evicts = call.number == SYS_madvise || call.number == SYS_process_madvise ||
                        (call.number == SYS_ioctl && call.arguments[1] == move_ioctl);
    if (evicts && is_refusal(-call.result)) fail_for_filter(call.number);
  }
}

void Agent::fail_for_filter(u64 number) const {
  throw std::runtime_error(is_confined_ ? "cannot evict from " + proc_link(program_, "exe") + ": " +
                                              forbidden_call_message(number)
                                        : forbidden_call_message(number));
}

void Agent::require_no_fatal_call(const Stop& stop) const {
  const Tracee agent{pid_};
  if (stop.event() == PTRACE_EVENT_EXIT) {
    if (const std::optional<u64> call = agent.fatal_call()) fail_for_filter(*call);
  } else if (siginfo_t cause{}; stop.signal() == SIGSYS && ptrace(PTRACE_GETSIGINFO, pid_, 0, &cause) == 0 &&
                                cause.si_code > 0) {
    fail_for_filter(cause.si_syscall);
  }
}

u64 Agent::require(const char* action, u64 number, const Arguments& arguments) {
  const size_t call = add(number, arguments);
  run();
  if (is_refusal(-result(call))) fail_for_filter(number);
  return checked_result(result(call), action);
}

posix::Descriptor Agent::take(u64 descriptor) const {
  const long taken = syscall(SYS_pidfd_getfd, handle_.get(), descriptor, 0);
  return posix::Descriptor(static_cast<int>(posix::checked(taken, "take a descriptor")));
}

std::optional<u64> Agent::give(int descriptor) {
  const u64 pair = place(std::array<u32, 2>{});
  const size_t creation = add(SYS_socketpair, {AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair});
  run();
  if (result(creation) < 0) return std::nullopt;
  const auto ends = placed<std::array<u32, 2>>(pair);

  linux_host::send_descriptor(take(ends[0]).get(), descriptor);
  const u64 received = place(Rights{});
  const msghdr message{nullptr, 0, nullptr, 0, pointer<void>(received), sizeof(Rights), 0};
  add(SYS_recvmsg, {ends[1], place(message)});
  for (const u32 end : ends) add(SYS_close, {end});
  run();
  const int given = placed<Rights>(received).descriptor;
  return given < 0 ? std::nullopt : std::optional<u64>(given);
}

void Agent::confine() {
  static const std::vector<sock_filter> code = agent_filter();
  const u64 placed_code = place_bytes(code.data(), code.size() * sizeof(sock_filter));
  add(SYS_prctl, {PR_SET_NO_NEW_PRIVS, 1});
  require("install a seccomp filter", SYS_seccomp,
          {SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
           place(sock_fprog{static_cast<u16>(code.size()), pointer<sock_filter>(placed_code)})});
  Tracee{pid_}.request(PTRACE_SETOPTIONS, 0, tracing_options);  // in case its filters were suspended
  is_confined_ = true;
}

}  // namespace farseal::run
