#include "unikernel/machine/cpu.h"

#include <cpuid.h>

#include <algorithm>
#include <utility>

#include "crypto/cpu_features.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/physical.h"
#include "unikernel/shutdown.h"

extern "C" const char trap_entries[];
extern "C" const char syscall_entry[];
extern "C" {
bool uses_xsave;  // or else FXSAVE, with no AVX
}

namespace farseal::kernel {
namespace {

struct [[gnu::packed]] TaskState {
  u32 reserved = 0;
  u64 unused_stacks[4] = {};
  u64 trap_stack = 0;
  u64 other_stacks[7] = {};
  u16 more_reserved = 0;
  u16 io_map = sizeof(TaskState);  // beyond the end, so the program may use no port
};

// GS points here.
struct PerCpu {
  u64 saved_rsp = 0;
  u32 index = 0;
  TaskState task;
  // None, the kernel's code and data, two for the task state, and the program's data and code.
  std::array<u64, 7> segments{0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0,
                              0, 0x00cff3000000ffff, 0x00affb000000ffff};
  TrapFrame* trap_frame = nullptr;
  struct {
    std::array<u8, 16 * kib> room{};
    TrapFrame frame{};
  } halted_trap_stack;
};
static_assert(offsetof(PerCpu, saved_rsp) == CPU_SAVED_RSP && offsetof(PerCpu, index) == CPU_INDEX);
static_assert(offsetof(PerCpu, task) + offsetof(TaskState, trap_stack) == CPU_TRAP_STACK);

struct [[gnu::packed]] TablePointer {
  u16 limit;
  const void* base;
};

// XSAVE's area, as far as the kernel looks into it.
struct [[gnu::may_alias]] VectorState {
  std::array<u8, 24> x87_control;
  u32 mxcsr;
  std::array<u8, 484> registers;
  u64 components;
  std::array<u64, 7> reserved;
};
constexpr u64 x87_and_sse = 3;

constinit PerCpu first_cpu;
std::array<PerCpu*, max_cores> cpus;
std::array<std::array<u64, 2>, TRAP_VECTORS> gates;
u32 vector_components;
bool emulated;

void load_segments(PerCpu& cpu) {
  constexpr u16 task_selector = 24;
  constexpr u64 available_task = 0x89;
  const auto base = reinterpret_cast<u64>(&cpu.task);
  cpu.segments[3] =
      (sizeof(TaskState) - 1) | (base & 0xffffff) << 16 | available_task << 40 | (base >> 24 & 0xff) << 56;
  cpu.segments[4] = base >> 32;
  const TablePointer pointer{sizeof(cpu.segments) - 1, cpu.segments.data()};
  asm volatile("lgdt %0; ltr %1" : : "m"(pointer), "r"(task_selector) : "memory");
  // A return to ring 3 clears each of these that holds a selector of ring 0, and may clear its base too.
  asm volatile("mov %0, %%ds; mov %0, %%es; mov %1, %%fs; mov %1, %%gs"
               :
               : "r"(PROGRAM_DATA_SELECTOR), "r"(0));
  write_msr(Msr::gs_base, reinterpret_cast<u64>(&cpu));
  write_msr(Msr::other_gs_base, 0);
}

void load_gates() {
  constexpr u64 interrupt_gate_on_first_stack = 0x8e01;
  constexpr u64 open_to_the_program = 0x6000;
  for (size_t vector = 0; vector < gates.size(); ++vector) {
    const u64 entry = reinterpret_cast<u64>(trap_entries) + 16 * vector;
    const bool is_open = vector == breakpoint_vector || vector == overflow_vector;  // to `int`, as on Linux
    const u64 kind = interrupt_gate_on_first_stack | (is_open ? open_to_the_program : 0);
    gates[vector] = {(entry & 0xffff) | kernel_code_selector << 16 | kind << 32 | (entry >> 16) << 48,
                     entry >> 32};
  }
  const TablePointer pointer{sizeof(gates) - 1, gates.data()};
  asm volatile("lidt %0" : : "m"(pointer) : "memory");

  constexpr u64 trap_interrupt_direction_nested_flags = 0x4700;
  write_msr(Msr::syscall_segments, kernel_code_selector << 32);
  write_msr(Msr::syscall_entry, reinterpret_cast<u64>(syscall_entry));
  write_msr(Msr::syscall_flag_mask, trap_interrupt_direction_nested_flags);
}

void check_features() {
  u32 a = 0;
  u32 b = 0;
  u32 c = 0;
  u32 d = 0;
  __cpuid(1, a, b, c, d);
  if ((c & bit_RDRND) == 0) stop(Text("this CPU has no random source (RDRAND), so it cannot make keys"));
  random_word();
  uses_xsave = (c & bit_XSAVE) != 0;
  if (!uses_xsave) return;

  constexpr u32 x87_to_avx512 = 0xe7;
  __cpuid_count(0xd, 0, a, b, c, d);
  vector_components = a & x87_to_avx512;
}

void enable_vector_state() {
  constexpr u64 cr4_osxsave = 1 << 18;
  asm volatile("fninit");
  if (!uses_xsave) return;
  const auto toggle = [] {
    asm volatile("mov %%cr4, %%rax; xor %0, %%rax; mov %%rax, %%cr4" : : "i"(cr4_osxsave) : "rax");
  };
  toggle();
  asm volatile("xsetbv" : : "c"(0), "a"(vector_components), "d"(0));
  // KVM on a CPU that QEMU emulates misses that instruction, and undoes it at the next exit, such as CPUID's.
  u32 in_force = 0;
  asm volatile("cpuid; xor %%ecx, %%ecx; xgetbv" : "+a"(in_force) : : "rbx", "rcx", "rdx");
  uses_xsave = in_force == vector_components;
  if (!uses_xsave) toggle();
}

}  // namespace

void start_cpu(u32 index) {
  PerCpu& cpu = index == 0 ? first_cpu : *new (allocate_pages(sizeof(PerCpu) / page_bytes + 1)) PerCpu;
  cpu.index = index;
  cpus[index] = &cpu;
  load_segments(cpu);
  if (index == 0) check_features();
  enable_vector_state();
  emulated = secure::cpu_features().emulated;
  set_trap_frame(nullptr);
  load_gates();
}

void recover_kernels_gs() {
  if (read_msr(Msr::gs_base) < direct_map_base) asm volatile("swapgs" : : : "memory");
}

bool cpu_is_emulated() { return emulated; }

TrapFrame* set_trap_frame(TrapFrame* frame) {
  PerCpu& cpu = *cpus[core_index()];
  cpu.task.trap_stack = reinterpret_cast<u64>((frame != nullptr ? frame : &cpu.halted_trap_stack.frame) + 1);
  return std::exchange(cpu.trap_frame, frame);
}

bool is_threads_frame(const TrapFrame& frame) { return &frame == cpus[core_index()]->trap_frame; }

void reset_vector_state(TrapFrame& frame) {
  auto& state = reinterpret_cast<VectorState&>(frame.vector_state);
  state.components = 0;
  state.x87_control = {0x7f, 0x03};
  state.mxcsr = 0x1f80;
}

void sanitise_vector_state(TrapFrame& frame) {
  auto& state = reinterpret_cast<VectorState&>(frame.vector_state);
  state.components = (state.components & vector_components) | x87_and_sse;
  state.mxcsr &= 0xffff;
  state.reserved = {};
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

void fill_random(std::span<u8> bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(u64)) {
    u64 word = random_word();
    __builtin_memcpy(&bytes[offset], &word, std::min(sizeof(word), bytes.size() - offset));
    wipe(&word, sizeof(word));
  }
}

}  // namespace farseal::kernel
