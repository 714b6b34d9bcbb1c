#include "unikernel/process/threads.h"

#include "unikernel/machine/cores.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/futex.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/waiting.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/heap.h"

namespace farseal::kernel {
namespace {

constexpr size_t stack_bytes = 32 * kib;
constexpr size_t stack_spacing = stack_bytes + page_bytes;  // with a guard
constexpr u32 highest_id = thread_id_end - 1;

constinit List<Thread> threads;
constinit LinkedQueue<adios::Unithread> spare_stacks;
constinit WaitQueue awaiting_exits;
size_t stack_count;
u32 last_id;
bool ids_have_wrapped;
int first_thread_status;
u64 exited_cpu_ns;

// Returns the place for its Thread.
void* new_stack() {
  auto* pages = static_cast<u8*>(heap_allocate(stack_bytes));
  if (pages == nullptr) return nullptr;
  const u64 top = kernel_stacks_base + ++stack_count * stack_spacing;
  for (u64 offset = 0; offset < stack_bytes; offset += page_bytes) {
    entry_for(top - stack_bytes + offset)
        .set(Mapping::of(pages + offset, PROT_WRITE, Mapping::accessed | Mapping::dirty));
  }
  return reinterpret_cast<Thread*>(top) - 1;
}

u32 new_id() {
  do {
    ids_have_wrapped |= last_id == highest_id;
    last_id = last_id == highest_id ? process_id + 1 : last_id + 1;
  } while (ids_have_wrapped && find_thread(last_id) != nullptr);
  return last_id;
}

}  // namespace

u32 last_thread_id() { return last_id; }
const List<Thread>& all_threads() { return threads; }

Thread* find_thread(u32 id) {
  return threads.find([=](const Thread& thread) { return thread.id == id; });
}

Thread* create_kernel_thread() {
  void* place = spare_stacks.empty() ? new_stack() : spare_stacks.pop_front();
  if (place == nullptr) return nullptr;
  auto* thread = new (place) Thread;
  thread->frame() = {};
  thread->allowed_cores = all_cores();
  return thread;
}

Thread* create_thread() {
  Thread* thread = create_kernel_thread();
  if (thread == nullptr) return nullptr;
  thread->id = new_id();
  thread->started_ns = monotonic_ns();
  threads.push_back(*thread);
  return thread;
}

void exit_thread(int status) {
  Thread& thread = current_thread();
  set_blocked_signals(~u64{0});
  release_robust_futexes(thread);
  const bool cleared = thread.clear_id_address != 0 && write_program(thread.clear_id_address, u32{0});
  if (cleared) futex_wake(shared_futex_key(thread.clear_id_address), 1, any_futex_bits);

  if (thread.id == process_id) first_thread_status = status;
  discard_signals(thread.pending, ~u64{0});
  thread.credentials.groups = nullptr;
  exited_cpu_ns += cpu_time_ns(thread);
  threads.remove(thread);
  if (threads.empty()) exit_program(first_thread_status);
  awaiting_exits.wake_all();
  finish_thread();
}

void recycle_stack(Thread& thread) { spare_stacks.push_front(thread); }

bool end_other_threads() {
  Thread& own = current_thread();
  if (threads.find([](const Thread& thread) { return thread.is_serving; }) != nullptr) return false;
  while (threads.size() > 1 && !own.is_doomed) {
    for (Thread& thread : threads) {
      if (&thread == &own) continue;
      thread.is_doomed = true;
      alert(thread);
    }
    awaiting_exits.wait(Sleep::through_signals);
  }
  if (own.is_doomed) return false;
  own.id = process_id;
  return true;
}

u64 cpu_time_ns(const Thread& thread) {
  const u64 clock = thread.cpu_clock.load(std::memory_order_relaxed);
  return clock % 2 == 0 ? clock / 2 : elapsed(clock / 2, monotonic_ns());
}

u64 process_cpu_time_ns() {
  static constinit u64 highest = 0;  // a reading can overtake another core's account
  u64 total = exited_cpu_ns;
  for (const Thread& thread : threads) total += cpu_time_ns(thread);
  return highest = std::max(highest, total);
}

// A negative clock has a thread's or a process's id above three bits of flags.
std::optional<CpuClock> CpuClock::called(int clock) {
  constexpr int of_a_thread = 4;
  constexpr int of_a_device = 3;
  if (clock == CLOCK_THREAD_CPUTIME_ID) return CpuClock{current_thread().id};
  if (clock == CLOCK_PROCESS_CPUTIME_ID) return CpuClock{0};
  if (clock >= 0 || (clock & of_a_device) == of_a_device) return std::nullopt;
  const u32 id = ~clock >> 3;
  if ((clock & of_a_thread) == 0) return id <= process_id ? std::optional(CpuClock{0}) : std::nullopt;
  const Thread* thread = id == 0 ? &current_thread() : find_thread(id);
  return thread != nullptr ? std::optional(CpuClock{thread->id}) : std::nullopt;
}

std::optional<u64> CpuClock::read() const {
  if (thread_id == 0) return process_cpu_time_ns();
  const Thread* thread = find_thread(thread_id);
  return thread != nullptr ? std::optional(cpu_time_ns(*thread)) : std::nullopt;
}

}  // namespace farseal::kernel
