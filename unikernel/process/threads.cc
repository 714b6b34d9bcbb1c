#include "unikernel/process/threads.h"

#include "unikernel/late.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/futex.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

constexpr size_t stack_bytes = 32 * kib;
constexpr size_t stack_spacing = stack_bytes + page_bytes;  // with a guard
constexpr size_t pages_kept_for_tables = 256;

constexpr u64 time_slice_ns = 10'000'000;
// The launcher raises no interrupts, so a guest that waits for it spins for a while and then naps.
constexpr u64 spin_ns = 500'000;
constexpr u64 spin_while_serving_ns = 100'000'000;
constexpr u64 nap_ns = 1'000'000;
constexpr u64 longest_nap_ns = 20'000'000;

class KernelProcessor final : public adios::Processor {
 public:
  void enter(adios::Unithread& unithread) override;
  void leave(adios::Unithread& unithread) override;
  void poll() override { expire_futex_waits(); }
  void idle(u64 turns, bool may_sleep) override;

 private:
  u64 idle_since_ns_ = 0;
};

constinit KernelProcessor processor;
constinit Late<adios::Scheduler> the_scheduler;
constinit Late<adios::Dispatcher> the_dispatcher;
constinit Late<adios::Mailbox> the_mailbox;
constinit LinkedQueue<adios::Unithread> spare_stacks;
size_t stack_count;
u32 last_thread_id;
int first_thread_status;
bool running;  // a thread, and not the scheduler
bool has_run_a_whole_slice;

Thread* thread_of_stack(size_t index) {
  return reinterpret_cast<Thread*>(kernel_stacks_base + (index + 1) * stack_spacing) - 1;
}

template <typename Predicate>
Thread* first_live_thread(Predicate matches) {
  for (size_t index = 0; index < stack_count; ++index) {
    Thread* thread = thread_of_stack(index);
    if (!thread->finished && matches(*thread)) return thread;
  }
  return nullptr;
}

void KernelProcessor::enter(adios::Unithread& unithread) {
  auto& thread = static_cast<Thread&>(unithread);
  set_trap_frame(&thread.frame());
  write_msr(Msr::fs_base, thread.thread_pointer);
  running = true;
  has_run_a_whole_slice = false;
}

void KernelProcessor::leave(adios::Unithread& unithread) {
  running = false;
  set_trap_frame(nullptr);
  if (unithread.finished) spare_stacks.push_front(unithread);
}

void KernelProcessor::idle(u64 turns, bool may_sleep) {
  if (turns % 64 != 0) return;
  const u64 now = monotonic_ns();
  if (turns == 0 || !may_sleep) idle_since_ns_ = now;
  const bool serving = shared_block().status.serving != 0;
  const u64 idle_ns = now - idle_since_ns_;
  if (idle_ns < (serving ? spin_while_serving_ns : spin_ns)) return;

  const u64 deadline = next_futex_deadline();
  if (deadline == never && !serving && !the_scheduler->others_pending()) {
    stop(Text("deadlock: every thread of the program is waiting for another"));
  }
  const u64 nap = std::clamp(idle_ns / 64, nap_ns, longest_nap_ns);
  set_alarm(std::min(nap, std::max(deadline, now) - now));
  halt_until_interrupt();
}

void resume_program(adios::Unithread& thread) { return_from_trap(static_cast<Thread&>(thread).frame()); }

}  // namespace

void run_threads(adios::Scheduler::Body first_thread) {
  launch::SharedBlock& block = shared_block();
  the_scheduler.construct(processor, pager(), block.paging.fetch);
  the_dispatcher.construct(kernel_platform(), block.packet_queues(), block.paging.shed_after_ns,
                           block.status.counters);
  the_mailbox.construct(*the_scheduler, *the_dispatcher);

  Thread* first = create_thread();
  if (first == nullptr) stop(Text("the guest has no RAM for a thread"));
  the_scheduler->spawn(*first, &first->frame(), first_thread);
  set_alarm(time_slice_ns);
  the_scheduler->run(&*the_mailbox);
  exit_guest(first_thread_status);
}

Thread* create_thread() {
  void* place = spare_stacks.pop_front();
  if (place == nullptr) {
    if (!can_allocate(stack_bytes / page_bytes + pages_kept_for_tables)) return nullptr;
    const u64 bottom = kernel_stacks_base + stack_count * stack_spacing + page_bytes;
    for (u64 address = bottom; address < bottom + stack_bytes; address += page_bytes) {
      map_page(address, allocate_pages(1), PROT_WRITE, true);
    }
    place = thread_of_stack(stack_count++);
  }
  auto* thread = new (place) Thread;
  thread->id = ++last_thread_id;
  return thread;
}

void start_thread(Thread& thread) { the_scheduler->spawn(thread, &thread.frame(), resume_program); }

void exit_thread(int status) {
  const Thread& thread = current_thread();
  if (thread.id == process_id) first_thread_status = status;
  if (thread.clear_id_address != 0 && write_program(thread.clear_id_address, u32{0})) {
    futex_wake(thread.clear_id_address, 1, any_futex_bits);
  }
  the_scheduler->finish();
}

Thread* find_thread(u32 id) {
  return first_live_thread([=](const Thread& thread) { return thread.id == id; });
}

Thread* find_thread_accepting(u64 signals) {
  return first_live_thread([=](const Thread& thread) { return (signals & ~thread.blocked_signals) != 0; });
}

Thread& current_thread() { return static_cast<Thread&>(the_scheduler->current()); }
adios::Scheduler& scheduler() { return *the_scheduler; }
adios::Mailbox& mailbox() { return *the_mailbox; }

void end_time_slice() {
  set_alarm(time_slice_ns);
  if (!running) return;
  // Only a thread that has had the processor since the last alarm, so that short requests are left to finish.
  if (std::exchange(has_run_a_whole_slice, true)) the_scheduler->preempt();
}

}  // namespace farseal::kernel
