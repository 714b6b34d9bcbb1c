#pragma once

#include <emmintrin.h>

#include <cstring>

#include "base/bytes.h"

namespace farseal::memnode {

// Much goes around the cache, which on cold memory is three times as fast.
inline void write_zeros(std::span<u8> range) {
  constexpr size_t step = sizeof(__m128i);
  if (range.size() < 64 * kib || (reinterpret_cast<u64>(range.data()) | range.size()) % step != 0) {
    std::memset(range.data(), 0, range.size());
    return;
  }
  for (size_t offset = 0; offset < range.size(); offset += step)
    _mm_stream_si128(reinterpret_cast<__m128i*>(&range[offset]), _mm_setzero_si128());
  _mm_sfence();
}

}  // namespace farseal::memnode
