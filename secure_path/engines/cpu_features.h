// What this CPU, and the system that it runs, let the engines use.
#pragma once

namespace farseal::secure {

struct alignas(8) CpuFeatures {
  bool detected = false;
  bool aesni = false;
  bool pclmulqdq = false;
  bool sse41 = false;
  bool avx2 = false;
  bool vaes = false;
  bool vpclmulqdq = false;
  bool ymm_state_saved = false;
};

// Asks the CPU once, as CPUID traps in a virtual machine. A kernel sets XCR0 before the first call.
CpuFeatures cpu_features();

// Zeroes AVX-512's sixteen further registers, where the C library's memcpy leaves what a library had it copy.
void clear_upper_registers();

}  // namespace farseal::secure
