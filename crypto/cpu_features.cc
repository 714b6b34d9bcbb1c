#include "crypto/cpu_features.h"

#include <cpuid.h>

#include <atomic>
#include <bit>

#include "base/bytes.h"

namespace farseal::secure {
namespace {

constinit std::atomic<u64> remembered_features{0};

constexpr u32 ymm_state = 0b110;
constexpr u32 zmm_state = 0b1110'0110;

bool xcr0_enables(u32 state) {
  u32 low = 0;
  u32 high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & state) == state;
}

CpuFeatures detect() {
  CpuFeatures features{.detected = true};
  u32 eax = 0;
  u32 ebx = 0;
  u32 ecx = 0;
  u32 edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0) return features;
  features.aesni = (ecx & bit_AES) != 0;
  features.pclmulqdq = (ecx & bit_PCLMUL) != 0;
  features.sse41 = (ecx & bit_SSSE3) != 0 && (ecx & bit_SSE4_1) != 0;
  features.ymm_state_saved = (ecx & bit_OSXSAVE) != 0 && xcr0_enables(ymm_state);
  features.zmm_state_saved = features.ymm_state_saved && xcr0_enables(zmm_state);
  const bool avx = (ecx & bit_AVX) != 0;

  __cpuid(0x4000'0000, eax, ebx, ecx, edx);
  features.emulated = ebx == 0x5447'4354 && ecx == 0x4354'4743;  // "TCGTCGTC"

  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return features;
  features.avx2 = avx && (ebx & bit_AVX2) != 0;
  constexpr u32 avx512_parts = bit_AVX512F | bit_AVX512BW | bit_AVX512VL;
  features.avx512 = features.zmm_state_saved && (ebx & avx512_parts) == avx512_parts;
  features.vaes = (ecx & bit_VAES) != 0;
  features.vpclmulqdq = (ecx & bit_VPCLMULQDQ) != 0;
  return features;
}

}  // namespace

CpuFeatures cpu_features() {
  auto features = std::bit_cast<CpuFeatures>(remembered_features.load(std::memory_order_relaxed));
  if (!features.detected) {
    features = detect();
    remembered_features.store(std::bit_cast<u64>(features), std::memory_order_relaxed);
  }
  return features;
}

void clear_upper_registers() {
  if (!cpu_features().zmm_state_saved) return;
  asm volatile(
      ".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31; vpxord %zmm\\n, %zmm\\n, %zmm\\n; .endr");
}

}  // namespace farseal::secure
