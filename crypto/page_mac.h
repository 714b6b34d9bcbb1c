// A keyed 128-bit MAC of one page, by which the pager tells whether a page has changed. It is UMAC's
// construction: NH on 64-bit words, twice with the key shifted, and then AES-CMAC of the two sums. Two pages
// that were chosen without the key share their sums with a chance of 2^-128.
#pragma once

#include "crypto/cmac.h"

namespace farseal::secure {

class PageMac {
 public:
  struct Key {
    std::array<u64, page_bytes / sizeof(u64) + 2> words;
    Block last;
  };

  // The key is random, and outlives this object.
  explicit PageMac(const Key& key) : key_(key), cmac_(key.last) {}

  Block tag(const u8* page) const;

 private:
  const Key& key_;
  Cmac cmac_;
};

}  // namespace farseal::secure
