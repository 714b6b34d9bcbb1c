// What this CPU, and the system that it runs, let the engines use.
#pragma once

namespace farseal::secure {

struct alignas(8) CpuFeatures {
  bool detected : 1 = false;
  bool aesni : 1 = false;
  bool pclmulqdq : 1 = false;
  bool sse41 : 1 = false;
  bool avx2 : 1 = false;
  bool vaes : 1 = false;
  bool vpclmulqdq : 1 = false;
  bool ymm_state_saved : 1 = false;
  bool zmm_state_saved : 1 = false;
  bool avx512 : 1 = false;            // F, BW and VL
  bool emulated : 1 = false;          // by QEMU
  unsigned long long spare : 53 = 0;  // so that it fits one atomic word exactly
};

// Asks the CPU once, as CPUID traps in a virtual machine. A kernel must set XCR0 before the first call.
CpuFeatures cpu_features();

// Zeroes zmm16 to zmm31. The C library's memcpy uses those registers, so a library that copies a key with
// memcpy leaves the key in them.
void clear_upper_registers();

}  // namespace farseal::secure
