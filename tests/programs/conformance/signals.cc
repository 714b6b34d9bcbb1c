#include <linux/futex.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <atomic>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

constexpr size_t signal_stack_bytes = 128 << 10;

siginfo_t last_info;
std::atomic<int> handled;

void record(int, siginfo_t* info, void*) {
  last_info = *info;
  ++handled;
}

// Signals the calling thread for as long as the action runs: nobody can tell when it has blocked.
template <typename Action>
void under_signals(const Action& action) {
  std::atomic<bool> done{false};
  const pthread_t target = pthread_self();
  const Thread sender([&] {
    for (; !done; sleep_for(millisecond)) CHECK(pthread_kill(target, SIGUSR1) == 0);
  });
  action();
  done = true;
}

long futex_wait(std::atomic<int>& word) { return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, nullptr); }

BEHAVIOUR(signals, siginfo) {
  handled = 0;
  handle(SIGUSR1, record);
  CHECK(kill(getpid(), SIGUSR1) == 0 && handled == 1 && last_info.si_signo == SIGUSR1);
  CHECK(last_info.si_code == SI_USER && last_info.si_pid == getpid() && last_info.si_uid == getuid());
  CHECK(raise(SIGUSR1) == 0 && handled == 2 && last_info.si_code == SI_TKILL);
  CHECK(sigqueue(getpid(), SIGUSR1, {.sival_int = 42}) == 0 && handled == 3);
  CHECK(last_info.si_code == SI_QUEUE && last_info.si_value.sival_int == 42);
  struct sigaction action {};
  CHECK(sigaction(SIGUSR1, nullptr, &action) == 0 && action.sa_sigaction == record);
  CHECK_FAILS(sigaction(SIGKILL, &action, nullptr), EINVAL);
  CHECK_FAILS(kill(getpid(), 65), EINVAL);
  CHECK(kill(getpid(), 0) == 0);
  for (const int ignored_by_default : {SIGCHLD, SIGURG, SIGWINCH}) CHECK(raise(ignored_by_default) == 0);
}

BEHAVIOUR(signals, masks_and_pending) {
  count_deliveries(SIGUSR1);
  count_deliveries(SIGUSR2);
  block({SIGUSR1, SIGUSR2, SIGKILL});
  CHECK(is_blocked(SIGUSR1) && !is_blocked(SIGKILL) && !is_pending(SIGUSR1));
  CHECK(raise(SIGUSR1) == 0 && raise(SIGUSR1) == 0 && raise(SIGUSR2) == 0);
  CHECK(is_pending(SIGUSR1) && is_pending(SIGUSR2) && deliveries(SIGUSR1) == 0);
  in_parallel(1, [](int) { CHECK(is_blocked(SIGUSR1) && !is_pending(SIGUSR1)); });
  CHECK(signal(SIGUSR2, SIG_IGN) != SIG_ERR && !is_pending(SIGUSR2));
  unblock({SIGUSR1, SIGUSR2});
  CHECK(deliveries(SIGUSR1) == 1 && deliveries(SIGUSR2) == 0 && !is_pending(SIGUSR1));
}

BEHAVIOUR(signals, mask_during_a_handler) {
  count_deliveries(SIGUSR2);
  struct sigaction action {};
  action.sa_mask = set_of({SIGUSR2});
  action.sa_handler = [](int) {
    CHECK(is_blocked(SIGUSR1) && raise(SIGUSR2) == 0 && deliveries(SIGUSR2) == 0);
    block({SIGHUP});
  };
  CHECK(sigaction(SIGUSR1, &action, nullptr) == 0 && raise(SIGUSR1) == 0);
  CHECK(deliveries(SIGUSR2) == 1 && !is_blocked(SIGUSR1) && !is_blocked(SIGHUP));
}

BEHAVIOUR(signals, nodefer_and_resethand) {
  handled = 0;
  const Handler nest = [](int number, siginfo_t*, void*) {
    if (++handled < 5) CHECK(raise(number) == 0 && handled == 5);
  };
  handle(SIGUSR1, nest, SA_NODEFER);
  CHECK(raise(SIGUSR1) == 0 && handled == 5);
  count_deliveries(SIGURG, static_cast<int>(SA_RESETHAND));
  CHECK(raise(SIGURG) == 0 && raise(SIGURG) == 0 && deliveries(SIGURG) == 1);
  CHECK(signal(SIGURG, SIG_DFL) == SIG_DFL);
}

BEHAVIOUR(signals, interrupted_calls) {
  count_deliveries(SIGUSR1);
  const Pipe pipe;
  std::atomic<int> word{0};
  char* data = map(mebibyte);
  under_signals([&] {
    CHECK_FAILS(read(pipe.reader, data, 1), EINTR);
    CHECK_FAILS(futex_wait(word), EINTR);
    CHECK_FAILS(pause(), EINTR);
    const ssize_t written = write(pipe.writer, data, mebibyte);
    CHECK(written > 0 && written < static_cast<ssize_t>(mebibyte));
  });
  unmap(data, mebibyte);
}

BEHAVIOUR(signals, restarted_calls) {
  count_deliveries(SIGUSR1, SA_RESTART);
  const Pipe pipe;
  std::atomic<int> word{0};
  const Thread waker([&] {
    wait_until([] { return deliveries(SIGUSR1) >= 5; });
    put(pipe.writer, "x");
    wait_until([] { return deliveries(SIGUSR1) >= 15; });
    word = 1;
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
  });
  under_signals([&] {
    CHECK(reads(pipe.reader, "x"));
    CHECK(futex_wait(word) == 0 || errno == EAGAIN);
    wait_until([&] { return word == 1; });
  });
}

BEHAVIOUR(signals, rest_of_a_sleep) {
  count_deliveries(SIGUSR1, SA_RESTART);  // which sleeps ignore
  under_signals([] {
    const timespec wanted = as_timespec(hour);
    timespec left{};
    const int64_t start = now();
    CHECK_FAILS(nanosleep(&wanted, &left), EINTR);
    CHECK(nanoseconds(left) >= hour - (now() - start) - millisecond);
    CHECK(nanoseconds(left) <= hour + millisecond);  // the timer's slack counts as left
  });
}

template <typename Action>
void with_signal_stack(const Action& action) {
  stack_t stack{map(signal_stack_bytes), 0, signal_stack_bytes};
  CHECK(sigaltstack(&stack, nullptr) == 0);
  action();
  const stack_t disabled{nullptr, SS_DISABLE, 0};
  CHECK(sigaltstack(&disabled, &stack) == 0 && stack.ss_flags == 0);
  unmap(stack.ss_sp, signal_stack_bytes);
}

BEHAVIOUR(signals, alternate_stack) {
  const Handler on_stack = [](int, siginfo_t*, void*) {
    stack_t stack{};
    char local[3 * page];
    CHECK(sigaltstack(nullptr, &stack) == 0 && stack.ss_flags == SS_ONSTACK);
    CHECK(reinterpret_cast<uintptr_t>(local) - reinterpret_cast<uintptr_t>(stack.ss_sp) < stack.ss_size);
    stack.ss_flags = 0;
    CHECK_FAILS(sigaltstack(&stack, nullptr), EPERM);
    fill_pattern(local, sizeof(local));
    push_everything_out();  // with it the frame that sigreturn needs, and the next signal's room
    CHECK(has_pattern(local, sizeof(local)));
    ++handled;
  };
  handled = 0;
  handle(SIGUSR1, on_stack, SA_ONSTACK);
  with_signal_stack([] { CHECK(raise(SIGUSR1) == 0 && raise(SIGUSR1) == 0 && handled == 2); });
  stack_t tiny{&tiny, 0, 16};
  CHECK_FAILS(sigaltstack(&tiny, nullptr), ENOMEM);
  CHECK(sigaltstack(nullptr, &tiny) == 0 && tiny.ss_flags == SS_DISABLE);
}

BEHAVIOUR(signals, stack_overflow) {
  const Thread thread([] {  // whose stack has a bound whatever RLIMIT_STACK says
    with_signal_stack([] {
      const auto overflow = [](char*) { asm volatile("1: sub $2040, %rsp; call 1b"); };
      CHECK(fault_of(overflow, nullptr).number == SIGSEGV);
    });
  });
}

BEHAVIOUR(signals, suspending) {
  count_deliveries(SIGUSR1);
  block({SIGUSR1});
  const sigset_t none = set_of({});
  CHECK(raise(SIGUSR1) == 0);
  CHECK_FAILS(sigsuspend(&none), EINTR);
  const auto sender = soon([] { CHECK(kill(getpid(), SIGUSR1) == 0); });
  CHECK_FAILS(sigsuspend(&none), EINTR);
  CHECK(deliveries(SIGUSR1) == 2 && is_blocked(SIGUSR1));
}

BEHAVIOUR(signals, waiting) {
  const sigset_t wanted = block({SIGUSR1});
  const timespec briefly = as_timespec(5 * millisecond);
  siginfo_t info{};
  const int64_t start = now();
  CHECK_FAILS(sigtimedwait(&wanted, &info, &briefly), EAGAIN);
  CHECK(now() - start >= 5 * millisecond);
  const auto sender = soon([] { CHECK(sigqueue(getpid(), SIGUSR1, {.sival_int = 7}) == 0); });
  CHECK(sigwaitinfo(&wanted, &info) == SIGUSR1 && info.si_value.sival_int == 7 && !is_pending(SIGUSR1));
}

BEHAVIOUR(signals, two_for_two_waiters) {
  const sigset_t both = block({SIGUSR1, SIGUSR2});
  const auto sender = soon([] { CHECK(kill(getpid(), SIGUSR1) == 0 && kill(getpid(), SIGUSR2) == 0); });
  in_parallel(2, [&](int) {
    // Linux may wake a waiter for a signal that the other then takes.
    while (sigwaitinfo(&both, nullptr) < 0) CHECK(errno == EINTR);
  });
}

BEHAVIOUR(signals, truncated_pointers_fault) {
  for (const uintptr_t low_half : {0x8100'0000U, 0xa000'0000U, 0xf000'0000U})
    CHECK(fault_of_store(reinterpret_cast<char*>(0xffff'ffff'0000'0000 | low_half)).number == SIGSEGV);
}

BEHAVIOUR(signals, descriptor) {
  const sigset_t wanted = block({SIGUSR1, SIGUSR2});
  const int source = signalfd(-1, &wanted, SFD_NONBLOCK);
  signalfd_siginfo infos[3];
  CHECK_FAILS(read(source, infos, sizeof(infos)), EAGAIN);
  CHECK(kill(getpid(), SIGUSR2) == 0 && sigqueue(getpid(), SIGUSR1, {.sival_int = 7}) == 0);
  CHECK_FAILS(read(source, infos, 8), EINVAL);
  CHECK(read(source, infos, sizeof(infos)) == 2 * sizeof(infos[0]) && infos[1].ssi_signo == SIGUSR2);
  CHECK(infos[0].ssi_signo == SIGUSR1 && infos[0].ssi_int == 7 && events_now(source, POLLIN) == 0);
  const auto sender = soon([] { CHECK(kill(getpid(), SIGUSR1) == 0); });
  CHECK(await_events(source, POLLIN) == POLLIN && read(source, infos, sizeof(infos)) == sizeof(infos[0]));
}

BEHAVIOUR(signals, real_time_order) {
  const sigset_t wanted = block({SIGRTMIN, SIGRTMAX});
  for (int value = 0; value < 20; ++value) {
    CHECK(sigqueue(getpid(), value % 2 == 0 ? SIGRTMAX : SIGRTMIN, {.sival_int = value}) == 0);
  }
  for (int value = 1; value < 20; value += 2) {
    siginfo_t info{};
    CHECK(sigwaitinfo(&wanted, &info) == SIGRTMIN && info.si_value.sival_int == value);
  }
  handled = 0;
  handle(SIGRTMAX, [](int, siginfo_t* info, void*) { CHECK(info->si_value.sival_int == 2 * handled++); });
  unblock({SIGRTMAX});
  CHECK(handled == 10);
}

void record_thread(int, siginfo_t*, void*) { handled = gettid(); }

BEHAVIOUR(signals, to_a_spinning_thread) {
  handled = 0;
  handle(SIGUSR1, record_thread);
  std::atomic<bool> spinning{false};
  const Thread spinner([&] {
    while (handled == 0) spinning = true;
    CHECK(handled == gettid());
  });
  wait_until([&] { return spinning.load(); });
  CHECK(pthread_kill(spinner.handle(), SIGUSR1) == 0);
}

BEHAVIOUR(signals, to_a_thread_that_accepts) {
  handle(SIGUSR1, record_thread);
  block({SIGUSR1});
  for (const bool sent_first : {true, false}) {
    handled = 0;
    if (sent_first) CHECK(kill(getpid(), SIGUSR1) == 0);
    const Thread accepting([] {
      unblock({SIGUSR1});
      wait_until([] { return handled != 0; });
      CHECK(handled == gettid());
    });
    sleep_for(2 * millisecond);
    if (!sent_first) CHECK(kill(getpid(), SIGUSR1) == 0);
  }
}

BEHAVIOUR(signals, registers_and_red_zone_survive) {
  constexpr unsigned default_mxcsr = 0x1f80;
  constexpr unsigned round_down = 0x2000;
  constexpr unsigned controls = 0xffc0;
  static const bool has_avx = __builtin_cpu_supports("avx");
  handled = 0;
  handle(SIGUSR1, [](int, siginfo_t*, void*) {
    CHECK((__builtin_ia32_stmxcsr() & controls) == default_mxcsr);
    CHECK((__builtin_ia32_readeflags_u64() & 0x400) == 0);  // the direction flag
    asm volatile("pxor %%xmm7, %%xmm7; xor %%r11d, %%r11d" ::: "xmm7", "r11");
    if (has_avx) asm volatile("vzeroupper");
    ++handled;
  });
  under_signals([] {
    constexpr uint64_t mark = 0x0123'4567'89ab'cdef;
    uint64_t vector[4] = {1, 2, 3, 4};
    uint64_t differences = 0;
    __builtin_ia32_ldmxcsr(default_mxcsr | round_down);
    asm volatile(R"(
        sub $128, %%rsp  # past the compiler's own red zone
        mov %[mark], -8(%%rsp); mov %[mark], -128(%%rsp); mov %[mark], %%r11
        movups (%[vector]), %%xmm7
        test %[avx], %[avx]; jz 1f; vmovups (%[vector]), %%ymm7
     1: mov (%[handled]), %%eax; add $3, %%eax; std
     2: cmp (%[handled]), %%eax; jg 2b
        cld; movups %%xmm7, (%[vector])
        test %[avx], %[avx]; jz 3f; vmovups %%ymm7, (%[vector]); vzeroupper
     3: xor %[mark], %%r11; or %%r11, %[differences]
        mov -8(%%rsp), %%rax; xor %[mark], %%rax; or %%rax, %[differences]
        mov -128(%%rsp), %%rax; xor %[mark], %%rax; or %%rax, %[differences]
        add $128, %%rsp)"
                 : [differences] "+&r"(differences)
                 : [mark] "r"(mark), [vector] "r"(vector), [avx] "r"(has_avx), [handled] "r"(&handled)
                 : "rax", "r11", "xmm7", "cc", "memory");
    CHECK((__builtin_ia32_stmxcsr() & controls) == (default_mxcsr | round_down));
    __builtin_ia32_ldmxcsr(default_mxcsr);
    CHECK(differences == 0 && vector[0] == 1 && vector[1] == 2 && vector[2] == 3 && vector[3] == 4);
  });
}

BEHAVIOUR(signals, changing_the_context) {
  handle(SIGILL, [](int, siginfo_t* info, void* untyped) {
    auto* context = static_cast<ucontext_t*>(untyped);
    greg_t* registers = context->uc_mcontext.gregs;
    CHECK(reinterpret_cast<greg_t>(info->si_addr) == registers[REG_RIP]);
    registers[REG_RIP] += 2;
    for (const int index : {REG_RAX, REG_RCX}) registers[index] *= 2;
    context->uc_mcontext.fpregs->_xmm[1].element[0] += 1;
    sigaddset(&context->uc_sigmask, SIGUSR2);
  });
  long first = 21;
  long second = 4;
  int vector = 8;
  asm volatile("movd %2, %%xmm1; ud2; movd %%xmm1, %2" : "+a"(first), "+c"(second), "+r"(vector)::"xmm1");
  CHECK(first == 42 && second == 8 && vector == 9 && is_blocked(SIGUSR2));
}

BEHAVIOUR(signals, jumping_out_of_faults) {
  const auto divide = [](char*) { asm volatile("xor %%ecx, %%ecx; div %%ecx" ::: "rax", "rcx", "rdx"); };
  for (int round = 0; round < 2; ++round) {
    const Fault division = fault_of(divide, nullptr);
    CHECK(division.number == SIGFPE && division.code == FPE_INTDIV && !is_blocked(SIGFPE));
    CHECK(fault_of([](char*) { asm volatile("ud2"); }, nullptr).number == SIGILL);
    CHECK((fault_of([](char*) { asm volatile("int3"); }, nullptr) == Fault{SIGTRAP, SI_KERNEL, nullptr}));
    CHECK((fault_of_load(nullptr) == Fault{SIGSEGV, SEGV_MAPERR, nullptr}));
    CHECK(fault_of_load(reinterpret_cast<char*>(uintptr_t{1} << 63)).number == SIGSEGV);  // not canonical
  }
}

// The handler finds the instruction's address in r8, and goes on at the one in r9.
#define CHECK_REFUSED(instruction)                                                \
  handled = 0;                                                                    \
  asm volatile("lea 1f(%%rip), %%r8; lea 2f(%%rip), %%r9; 1: " instruction "; 2:" \
               :                                                                  \
               : "a"(0), "c"(0x10), "d"(0x80)                                     \
               : "r8", "r9", "memory");                                           \
  CHECK(handled == 1)

BEHAVIOUR(signals, privileged_instructions) {
  handle(SIGSEGV, [](int, siginfo_t* info, void* context) {
    greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    CHECK(info->si_code == SI_KERNEL && info->si_addr == nullptr);
    CHECK(registers[REG_RIP] == registers[REG_R8] && registers[REG_TRAPNO] == 13);
    registers[REG_RIP] = registers[REG_R9];
    ++handled;
  });
  CHECK_REFUSED("hlt");
  CHECK_REFUSED("cli");
  CHECK_REFUSED("sti");
  CHECK_REFUSED("in %%dx, %%al");
  CHECK_REFUSED("out %%al, $0xf4");  // QEMU's exit device
  CHECK_REFUSED("int $2");
  CHECK_REFUSED("int $14");
  CHECK_REFUSED("int $48");
  CHECK_REFUSED("int $255");
  CHECK_REFUSED("mov %%cr3, %%rax");
  CHECK_REFUSED("mov %%rax, %%cr3");
  CHECK_REFUSED("mov %%rax, %%dr7");
  CHECK_REFUSED("rdmsr");
  CHECK_REFUSED("wrmsr");
  CHECK_REFUSED("lidt (%%rsp)");
  CHECK_REFUSED("invlpg (%%rsp)");
  CHECK_REFUSED("swapgs");
  CHECK_REFUSED("sysretq");
}

BEHAVIOUR(signals, flags_and_segments_are_the_programs_own) {
  constexpr uint64_t interrupts = 0x200;
  constexpr uint64_t port_privilege = 0x3000;
  __builtin_ia32_writeeflags_u64((__builtin_ia32_readeflags_u64() & ~interrupts) | port_privilege);
  CHECK((__builtin_ia32_readeflags_u64() & (interrupts | port_privilege)) == interrupts);

  asm volatile("mov %%ss, %%eax; mov %%eax, %%gs" : : : "rax");
  const Fault through_gs = fault_of([](char*) { asm volatile("movl $0, %%gs:8" : : : "memory"); }, nullptr);
  CHECK((through_gs == Fault{SIGSEGV, SEGV_MAPERR, reinterpret_cast<void*>(8)}));
  asm volatile("mov %0, %%gs" : : "r"(0));

  const auto step = [](char*) { __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | 0x100); };
  const Fault stepped = fault_of(step, nullptr);
  CHECK(stepped.number == SIGTRAP && stepped.code == TRAP_TRACE);
}

BEHAVIOUR(signals, the_kernels_addresses) {
  // The unikernel's code, its map of all RAM, and its first thread's stack.
  for (const uintptr_t number : {0xffff'ffff'8010'0000, 0xffff'8000'0010'0000, 0xffff'c000'0000'8000}) {
    auto* address = reinterpret_cast<char*>(number);
    const Fault refused{SIGSEGV, SEGV_MAPERR, address};
    CHECK(fault_of_load(address) == refused && fault_of_store(address) == refused);
    CHECK(fault_of([](char* code) { reinterpret_cast<void (*)()>(code)(); }, address) == refused);
  }
}

BEHAVIOUR(signals, broken_pipe) {
  count_deliveries(SIGPIPE);
  const Pipe pipe;
  CHECK(close(pipe.reader) == 0);
  CHECK_FAILS(write(pipe.writer, "x", 1), EPIPE);
  CHECK(deliveries(SIGPIPE) == 1);
}

BEHAVIOUR(signals, cancellation) {
  struct Cleanup {
    ~Cleanup() { ++handled; }
  };
  const auto read_forever = [](void* pipe) -> void* {
    const Cleanup cleanup;
    reads(static_cast<Pipe*>(pipe)->reader, "");
    return nullptr;
  };
  handled = 0;
  Pipe pipe;
  for (const int64_t delay : {int64_t{0}, 5 * millisecond}) {
    pthread_t thread{};
    void* result = nullptr;
    CHECK(pthread_create(&thread, nullptr, read_forever, &pipe) == 0);
    sleep_for(delay);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
  }
  CHECK(handled == 2);
}

BEHAVIOUR(signals, a_stack_that_disarms_itself) {
  constexpr int disarms = static_cast<int>(1U << 31);  // SS_AUTODISARM
  static int flags_in_handler;
  stack_t stack{map(mebibyte), disarms, mebibyte};
  CHECK(sigaltstack(&stack, nullptr) == 0);
  const Handler look = [](int, siginfo_t*, void*) {
    stack_t seen{};
    sigaltstack(nullptr, &seen);
    flags_in_handler = seen.ss_flags;
  };
  handle(SIGUSR1, look, SA_ONSTACK);
  CHECK(raise(SIGUSR1) == 0 && flags_in_handler == SS_DISABLE);
  const stack_t none{nullptr, SS_DISABLE, 0};
  CHECK(sigaltstack(&none, &stack) == 0 && stack.ss_flags == disarms && stack.ss_size == mebibyte);
  unmap(stack.ss_sp, mebibyte);
}

}  // namespace
}  // namespace conformance
