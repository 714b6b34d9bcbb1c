// Poisson arrivals in integers alone, since a logarithm's last bit depends on the machine's library.
#pragma once

#include "apps/seeded_words.h"

namespace farseal::model {

class PoissonGaps {
 public:
  explicit PoissonGaps(u64 seed) : seed_(seed) {}

  // Von Neumann's method: a uniform fraction is kept if the falling run that it starts has an odd length, and
  // each one that is not kept adds a whole mean.
  u64 next(u64 mean) {
    for (u64 wholes = 0;; ++wholes) {
      const u64 fraction = uniform();
      bool is_odd = true;
      for (u64 last = fraction, following = 0; (following = uniform()) < last; last = following)
        is_odd = !is_odd;
      if (is_odd)
        return wholes * mean + static_cast<u64>(static_cast<unsigned __int128>(fraction) * mean >> 64);
    }
  }

 private:
  u64 uniform() { return apps::seeded_word(seed_, count_++); }

  u64 seed_;
  u64 count_ = 0;
};

}  // namespace farseal::model
