// A keyed checksum of bytes that go to a memory node, by which their copies are checked later without any
// page key. It is NH (as in UMAC and VMAC) on 64-bit words, shortened by a multiplication. No node sees the
// key or a digest, so altered bytes of the same length pass with a chance of about 2^-61.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "base/posix/random.h"
#include "crypto/page_format.h"

namespace farseal::fabric {

class Digester {
 public:
  Digester() {
    constexpr size_t pairs_at_once = 16;
    for (size_t first = 0; first < key_.size(); first += pairs_at_once) {
      const auto fresh = posix::random_value<std::array<Pair, pairs_at_once>>();
      std::copy_n(fresh.begin(), std::min(pairs_at_once, key_.size() - first), &key_[first]);
    }
  }

  // Never 0. There are at most `sealed_bytes`, in whole words.
  u64 operator()(std::span<const u8> bytes) const {
    Wide sum = 0;
    const auto add = [&](size_t index, size_t length) {
      Pair words{};
      std::memcpy(words.data(), bytes.data() + index * sizeof(Pair), length);
      sum += Wide{words[0] + key_[index][0]} * (words[1] + key_[index][1]);
    };
    const size_t pairs = bytes.size() / sizeof(Pair);
    for (size_t index = 0; index < pairs; ++index) add(index, sizeof(Pair));
    if (bytes.size() % sizeof(Pair) != 0) add(pairs, sizeof(u64));
    return static_cast<u64>(sum * multiplier_ >> 64) | 1;
  }

 private:
  using Pair = std::array<u64, 2>;
  using Wide = __uint128_t;

  std::array<Pair, secure::sealed_bytes / sizeof(Pair)> key_;
  Wide multiplier_ = posix::random_value<Wide>() | 1;
};

}  // namespace farseal::fabric
