#include "unikernel/hosted/fibers.h"

#include "adios/stack_switch.h"
#include "unikernel/hosted/memory.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/net/stack.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

// It lies above its own stack, and FS points at it while it runs.
struct alignas(cache_line_bytes) Fiber {
  // As the x86-64 ABI lays them out around FS. Some distributions build libstdc++ with a stack protector.
  struct alignas(cache_line_bytes) ThreadPointer {
    ThreadPointer* self = this;
    std::array<u64, 4> unused{};
    u64 stack_canary = random_word();
  };
  std::array<u8, 2 * kib> thread_locals{};  // kernel.ld checks that they fit, and start as zeros
  ThreadPointer thread_pointer;

  void (*body)(void*) = nullptr;
  void* argument = nullptr;
  void* saved_stack = nullptr;
  Condition awaited{};
  u64 deadline_ns = 0;
  bool is_finished = false;
  Link<Fiber> link;
};

namespace {

constexpr size_t stack_bytes = 64 * kib;
constexpr size_t stack_spacing = stack_bytes + page_bytes;  // with a guard
constexpr u64 stacks_base = kernel_stacks_base + (program_devices_base - kernel_stacks_base) / 2;
// The program waits while fibers run on its core.
constexpr u64 slice_ns = 200 * ns_per_microsecond;
constexpr u32 steps_per_look = 256;

constinit CoreLock lock;  // guards all but the atomics
constinit List<Fiber> fibers;
Fiber* running;
void* runners_stack;
u64 slice_ends_ns;
u64 stack_count;
bool is_seized;

constinit std::atomic<u64> next_ns{never};
constinit std::atomic<bool> has_news;

struct alignas(cache_line_bytes) Steps {
  u32 count;
};
constinit std::array<Steps, max_cores> cores_steps{};

void switch_to_runner() { farseal_switch_stack(&running->saved_stack, runners_stack); }

void enter(Fiber* fiber, void* /*unused*/) {
  fiber->body(fiber->argument);
  fiber->is_finished = true;
  switch_to_runner();
}

void resume(Fiber& fiber) {
  const u64 programs_pointer = read_msr(Msr::fs_base);
  write_msr(Msr::fs_base, reinterpret_cast<u64>(&fiber.thread_pointer));
  running = &fiber;
  slice_ends_ns = monotonic_ns() + slice_ns;
  farseal_switch_stack(&runners_stack, fiber.saved_stack);
  running = nullptr;
  write_msr(Msr::fs_base, programs_pointer);
  if (fiber.is_finished) fibers.remove(fiber);
}

// Gives each fiber that can go on one turn. False if none could.
bool run_round() {
  has_news = false;
  const u64 now = monotonic_ns();
  u64 next = never;
  for (Fiber& fiber : fibers) {
    const bool goes_on = fiber.deadline_ns <= now || fiber.awaited.holds(fiber.awaited.state);
    if (goes_on) resume(fiber);
    next = std::min(next, goes_on ? 0 : fiber.deadline_ns);
  }
  next_ns.store(next, std::memory_order_relaxed);
  return next == 0;
}

}  // namespace

Fiber& start_fiber(void (*body)(void*), void* argument) {
  const Holding<lock> locked;
  u8* pages = map_secret(stack_bytes);
  const u64 top = stacks_base + ++stack_count * stack_spacing;
  for (u64 offset = 0; offset < stack_bytes; offset += page_bytes) {
    entry_for(top - stack_bytes + offset)
        .set(Mapping::of(pages + offset, PROT_WRITE, Mapping::accessed | Mapping::dirty));
  }
  Fiber& fiber = *new (reinterpret_cast<Fiber*>(top) - 1) Fiber;
  fiber.body = body;
  fiber.argument = argument;
  fiber.saved_stack = adios::prepare_stack<Fiber, void>(&fiber, enter, &fiber, nullptr);
  fibers.push_back(fiber);
  notify_fibers();
  return fiber;
}

bool has_finished(const Fiber& fiber) { return fiber.is_finished; }

bool wait_in_fiber(u64 deadline_ns, Condition condition) {
  const u64 now = monotonic_ns();
  // A fiber that finds all it asks for at once still gives way when its slice is over.
  if (now < slice_ends_ns) {
    if (condition.holds(condition.state)) return true;
    if (deadline_ns <= now) return false;
  }
  running->awaited = condition;
  running->deadline_ns = deadline_ns;
  switch_to_runner();
  return condition.holds(condition.state);
}

void let_other_fibers_run() {
  if (lock.is_mine() && running != nullptr) wait_in_fiber(monotonic_ns() + slice_ns, [] { return false; });
}

void notify_fibers() { has_news = true; }

u64 next_fiber_ns() {
  return has_news.load(std::memory_order_relaxed) ? 0 : next_ns.load(std::memory_order_relaxed);
}

void run_fibers() {
  if (next_fiber_ns() == never) return;
  poll_network();
  const u64 now = monotonic_ns();
  if (next_fiber_ns() > now) return;
  const bool is_mine_for_good = lock.is_mine() && is_seized && running == nullptr;
  if (!is_mine_for_good && !lock.try_lock()) return;
  while (run_round() && monotonic_ns() - now < slice_ns) continue;
  if (!is_mine_for_good) lock.unlock();
}

void run_fibers_now_and_then() {
  if (++cores_steps[core_index()].count % steps_per_look == 0) run_fibers();
}

bool seize_fibers() { return lock.try_lock() && (is_seized = true); }

void leave_fibers_for(void (*last)()) {
  if (!lock.is_mine() || running == nullptr) last();
  using Last = void();
  constexpr u64 stack_alignment = 16;
  void* top = reinterpret_cast<void*>(round_down(reinterpret_cast<u64>(runners_stack), stack_alignment));
  void* abandoned = nullptr;
  farseal_switch_stack(&abandoned, adios::prepare_stack<Last, void>(
                                       top, [](Last* call, void*) { call(); }, last, nullptr));
  __builtin_unreachable();
}

}  // namespace farseal::kernel
