// The applications' data: an endless run of incompressible words, any of which a client can work out.
#pragma once

#include "base/bytes.h"

namespace farseal::apps {

// SplitMix64 (Steele, Lea and Flood, 2014), whose nth output needs none of the earlier ones.
constexpr u64 seeded_word(u64 seed, u64 position) {
  u64 word = seed + (position + 1) * 0x9e3779b97f4a7c15;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

}  // namespace farseal::apps
