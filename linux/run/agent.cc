#include "linux/run/agent.h"

#include <linux/aio_abi.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "linux/run/filter.h"
#include "posix/error.h"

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

u64 checked_result(i64 result, const char* action) {
  if (result < 0) posix::fail("cannot ", action, ": ", std::strerror(static_cast<int>(-result)));
  return result;
}

template <typename T>
T* pointer(u64 address) {
  return reinterpret_cast<T*>(address);
}

// A cmsghdr with its data.
struct Rights {
  size_t length = CMSG_LEN(sizeof(int));
  int level = SOL_SOCKET;
  int type = SCM_RIGHTS;
  int descriptor = -1;
};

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

  const auto code_bytes = static_cast<size_t>(agent_end - agent_code);
  const iovec ours{const_cast<char*>(agent_code), code_bytes};
  const iovec theirs{pointer<void>(mapping), code_bytes};
  if (process_vm_writev(tracee.tid, &ours, 1, &theirs, 1, 0) < 0 && errno == ESRCH) throw Gone{};
  checked_result(thread.call(site, SYS_mprotect, {mapping, page_bytes, PROT_READ | PROT_EXEC}), "map code");
  tracee.request(PTRACE_POKETEXT, site, original);
  return mapping;
}

// A grandchild whose parent has gone becomes the supervisor's child, and not the program's.
Agent::Agent(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile, u64 mapping)
    : mapping_(mapping) {
  static_assert(sizeof(Call) == 64 && calls_offset == 4096, "the code says so");
  i64 middles_name = 0;
  i64 agents_name = 0;
  const Tracee middle = thread.clone(mapping, middles_name);
  const Tracee agent = Borrowed(middle, waiter, meanwhile).clone(mapping, agents_name);
  kill(middle.tid, SIGKILL);
  waitpid(middle.tid, nullptr, __WALL);
  try {
    thread.call(mapping, SYS_wait4, {static_cast<u64>(middles_name), 0, __WALL});
    Registers registers = agent.registers();
    registers.rip = mapping + (agent_loop - agent_code);
    registers.orig_rax = ~u64{0};
    agent.set_registers(registers);
    pid_ = agent.tid;
    handle_ =
        posix::Descriptor(static_cast<int>(posix::checked(syscall(SYS_pidfd_open, pid_, 0), "open a pidfd")));
    add(SYS_setsid, {});
    add(SYS_chdir, {place("/")});
    add(SYS_prctl, {PR_SET_NAME, place("farseal-agent")});
    require("close descriptors", SYS_close_range, {0, ~0U, CLOSE_RANGE_UNSHARE});
  } catch (...) {
    kill(agent.tid, SIGKILL);
    throw;
  }
}

Agent::~Agent() {
  if (pid_ != 0) kill(pid_, SIGKILL);
}

void Agent::start_batch() {
  if (!std::exchange(has_run_, false)) return;
  calls_.clear();
  data_.clear();
}

size_t Agent::add(u64 number, const Arguments& arguments) {
  start_batch();
  calls_.push_back({static_cast<i64>(number), arguments, 0});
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

void Agent::run() {
  add(~u64{0}, {});
  has_run_ = true;
  if (calls_.size() * sizeof(Call) > data_offset - calls_offset ||
      data_.size() > scratch_offset - data_offset)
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
    if (waitpid(pid_, &stop.status, __WALL) < 0 || stop.has_ended()) note_death();
    if (pid_ == 0 || stop.signal() == SIGSEGV || stop.signal() == SIGILL || stop.signal() == SIGSYS)
      throw Dead{};
  }
  exchange(SYS_process_vm_readv);
}

u64 Agent::require(const char* action, u64 number, const Arguments& arguments) {
  const size_t call = add(number, arguments);
  run();
  return checked_result(result(call), action);
}

posix::Descriptor Agent::take(u64 descriptor) const {
  const long taken = syscall(SYS_pidfd_getfd, handle_.get(), descriptor, 0);
  return posix::Descriptor(static_cast<int>(posix::checked(taken, "take a descriptor")));
}

u64 Agent::give(int descriptor) {
  const u64 pair = place(std::array<u32, 2>{});
  require("create a socket", SYS_socketpair, {AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair});
  const auto ends = placed<std::array<u32, 2>>(pair);

  Rights rights{.descriptor = descriptor};
  msghdr message{};
  message.msg_control = &rights;
  message.msg_controllen = sizeof(rights);
  posix::checked(sendmsg(take(ends[0]).get(), &message, 0), "pass a descriptor");

  const u64 received = place(Rights{});
  message.msg_control = pointer<void>(received);
  add(SYS_recvmsg, {ends[1], place(message)});
  for (const u32 end : ends) add(SYS_close, {end});
  run();
  return checked_result(
      placed<Rights>(received).descriptor < 0 ? -EMFILE : placed<Rights>(received).descriptor,
      "pass a descriptor");
}

// Once a userfaultfd is closed, absent pages read as zeros. An AIO request belongs to the address space, and
// this one, a poll for nothing, never completes.
void Agent::pin(u64 descriptor) {
  const u64 context = place(aio_context_t{});
  require("create an AIO context (see fs.aio-max-nr)", SYS_io_setup, {1, context});
  const auto made = placed<aio_context_t>(context);
  iocb request{};
  request.aio_lio_opcode = IOCB_CMD_POLL;
  request.aio_fildes = descriptor;
  require("submit an AIO request", SYS_io_submit, {made, 1, place(place(request))});

  // The request does not need its ring, which may lie where the program expects a hole.
  struct {
    u32 id, events;
  } header{};
  Tracee{pid_}.request(PTRACE_PEEKDATA, made, reinterpret_cast<u64>(&header));
  require("unmap an AIO ring", SYS_munmap, {made, (header.events + 1) * sizeof(io_event)});
}

void Agent::confine() {
  static const std::vector<sock_filter> code = agent_filter();
  const u64 placed_code = place_bytes(code.data(), code.size() * sizeof(sock_filter));
  add(SYS_prctl, {PR_SET_NO_NEW_PRIVS, 1});
  require("install a seccomp filter", SYS_seccomp,
          {SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
           place(sock_fprog{static_cast<u16>(code.size()), pointer<sock_filter>(placed_code)})});
}

}  // namespace farseal::run
