// Privileged instructions.
#pragma once

#include "base/bytes.h"

namespace farseal::kernel {

inline void write_port8(u16 port, u8 value) { asm volatile("outb %0, %1" : : "a"(value), "Nd"(port)); }
inline void write_port16(u16 port, u16 value) { asm volatile("outw %0, %1" : : "a"(value), "Nd"(port)); }
inline void write_port32(u16 port, u32 value) { asm volatile("outl %0, %1" : : "a"(value), "Nd"(port)); }

template <typename Value>
Value read_port(u16 port) {
  Value value = 0;
  asm volatile("in %1, %0" : "=a"(value) : "Nd"(port));
  return value;
}

enum class Msr : u32 {
  apic_base = 0x1b,
  tsc_adjust = 0x3b,
  syscall_segments = 0xc0000081,
  syscall_entry = 0xc0000082,
  syscall_flag_mask = 0xc0000084,
  fs_base = 0xc0000100,
  gs_base = 0xc0000101,
  other_gs_base = 0xc0000102,  // which `swapgs` trades it for
};

inline void write_msr(Msr msr, u64 value) {
  asm volatile("wrmsr" : : "c"(msr), "a"(static_cast<u32>(value)), "d"(value >> 32) : "memory");
}

inline u64 read_msr(Msr msr) {
  u32 low = 0;
  u32 high = 0;
  asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(msr));
  return u64{high} << 32 | low;
}

inline u64 faulting_address() {
  u64 address = 0;
  asm volatile("mov %%cr2, %0" : "=r"(address));
  return address;
}

inline void flush_page(u64 address) { asm volatile("invlpg (%0)" : : "r"(address) : "memory"); }
inline void flush_all_pages() { asm volatile("mov %%cr3, %%rax; mov %%rax, %%cr3" : : : "rax", "memory"); }

// The only place where the kernel itself takes an interrupt.
inline void halt_until_interrupt() { asm volatile("sti; hlt; cli" : : : "memory"); }

[[noreturn]] inline void halt_forever() {
  while (true) asm volatile("cli; hlt");
}

}  // namespace farseal::kernel
