#include "unikernel/machine/cpu.h"

#include <cpuid.h>

#include <algorithm>

#include "unikernel/machine/x86.h"
#include "unikernel/shutdown.h"

extern "C" const char trap_entries[];
extern "C" const char syscall_entry[];

namespace farseal::kernel {
namespace {

struct [[gnu::packed]] TaskState {
  u32 reserved = 0;
  u64 unused_stacks[4] = {};
  u64 trap_stack = 0;
  u64 other_stacks[7] = {};
  u16 more_reserved = 0;
  u16 io_map = sizeof(TaskState);
};

// GS points here.
struct PerCpu {
  u64 saved_rsp = 0;
  u32 alignment = 0;
  TaskState task;
  std::array<u64, 5> segments{0, 0x00af9b000000ffff, 0x00cf93000000ffff};  // then two for the task state
  struct {
    std::array<u8, 16 * kib> room{};
    TrapFrame frame{};
  } scheduler_trap_stack;
};
static_assert(offsetof(PerCpu, saved_rsp) == CPU_SAVED_RSP);
static_assert(offsetof(PerCpu, task) + offsetof(TaskState, trap_stack) == CPU_TRAP_STACK);

struct [[gnu::packed]] TablePointer {
  u16 limit;
  const void* base;
};

constinit PerCpu cpu;
constinit std::array<std::array<u64, 2>, TRAP_VECTORS> gates{};

void load_segments() {
  constexpr u16 task_selector = 24;
  constexpr u64 available_task = 0x89;
  const auto base = reinterpret_cast<u64>(&cpu.task);
  cpu.segments[3] =
      (sizeof(TaskState) - 1) | (base & 0xffffff) << 16 | available_task << 40 | (base >> 24 & 0xff) << 56;
  cpu.segments[4] = base >> 32;
  const TablePointer pointer{sizeof(cpu.segments) - 1, cpu.segments.data()};
  asm volatile("lgdt %0; ltr %1" : : "m"(pointer), "r"(task_selector) : "memory");
  write_msr(Msr::gs_base, reinterpret_cast<u64>(&cpu));
}

void load_gates() {
  constexpr u64 interrupt_gate_on_first_stack = 0x8e01;
  for (size_t vector = 0; vector < gates.size(); ++vector) {
    const u64 entry = reinterpret_cast<u64>(trap_entries) + 16 * vector;
    gates[vector] = {
        (entry & 0xffff) | code_selector << 16 | interrupt_gate_on_first_stack << 32 | (entry >> 16) << 48,
        entry >> 32};
  }
  const TablePointer pointer{sizeof(gates) - 1, gates.data()};
  asm volatile("lidt %0" : : "m"(pointer) : "memory");

  constexpr u64 trap_interrupt_direction_nested_flags = 0x4700;
  write_msr(Msr::syscall_segments, code_selector << 32);
  write_msr(Msr::syscall_entry, reinterpret_cast<u64>(syscall_entry));
  write_msr(Msr::syscall_flag_mask, trap_interrupt_direction_nested_flags);
}

void enable_vector_state() {
  u32 a = 0;
  u32 b = 0;
  u32 c = 0;
  u32 d = 0;
  __cpuid(1, a, b, c, d);
  if ((c & bit_XSAVE) == 0) stop(Text("the unikernel needs a CPU with XSAVE; try --accel tcg"));
  if ((c & bit_RDRND) == 0) stop(Text("this CPU has no random source (RDRAND) for keys; try --accel tcg"));

  constexpr u64 cr4_osxsave = 1 << 18;
  constexpr u32 x87_to_avx512 = 0xe7;
  asm volatile("mov %%cr4, %%rax; or %0, %%rax; mov %%rax, %%cr4" : : "i"(cr4_osxsave) : "rax");
  __cpuid_count(0xd, 0, a, b, c, d);
  asm volatile("xsetbv; fninit" : : "c"(0), "a"(a & x87_to_avx512), "d"(0));
}

u64 random_word() {
  for (int attempt = 0; attempt < 100; ++attempt) {
    u64 word = 0;
    bool valid = false;
    asm volatile("rdrand %0" : "=r"(word), "=@ccc"(valid));
    if (valid && word != ~u64{0}) return word;  // some AMD parts claim success and give all ones
  }
  stop(Text("the CPU's random source has failed"));
}

}  // namespace

void start_cpu() {
  enable_vector_state();
  set_trap_frame(nullptr);
  load_segments();
  load_gates();
}

void set_trap_frame(TrapFrame* frame) {
  cpu.task.trap_stack =
      reinterpret_cast<u64>((frame != nullptr ? frame : &cpu.scheduler_trap_stack.frame) + 1);
}

void fill_random(std::span<u8> bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(u64)) {
    u64 word = random_word();
    __builtin_memcpy(&bytes[offset], &word, std::min(sizeof(word), bytes.size() - offset));
    wipe(&word, sizeof(word));
  }
}

}  // namespace farseal::kernel
