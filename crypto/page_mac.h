// A keyed 128-bit MAC of one page, by which the pager tells whether a page has changed. It is UMAC's
// construction: several passes of NH, each with the key shifted further, and then AES-CMAC of their sums. Two
// pages that were chosen without the key have the same sums with a chance of at most 2^-128.
#pragma once

#include "crypto/cmac.h"
#include "crypto/cpu_features.h"

namespace farseal::secure {

class PageMac {
 public:
  struct Key {
    std::array<u64, (page_bytes + 3 * 64) / sizeof(u64)> words;
    Block last;
  };

  // The key is random, and outlives this object. With AVX2 there are four passes over 32-bit words, and
  // without it two over 64-bit words, so the tags differ. QEMU is far slower at the former.
  explicit PageMac(const Key& key, bool may_use_avx2 = true) : key_(key), cmac_(key.last) {
    const CpuFeatures cpu = cpu_features();
    uses_avx2_ = may_use_avx2 && cpu.avx2 && cpu.ymm_state_saved && !cpu.emulated;
  }

  Block tag(const u8* page) const;

 private:
  const Key& key_;
  Cmac cmac_;
  bool uses_avx2_;
};

}  // namespace farseal::secure
