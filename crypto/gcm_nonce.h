// The nonce that aes-gcm makes of a tweak.
#pragma once

#include "crypto/page_format.h"

namespace farseal::secure {

// The nonce is the first `bytes` bytes of this struct, and the remaining bytes are zero.
struct GcmNonce {
  static constexpr size_t bytes = nonce_page_id_bytes + nonce_version_bytes;

  u64 low;
  u64 high;
};

// The tweak must satisfy tweak_fits() for aes-gcm.
[[gnu::always_inline]] constexpr GcmNonce nonce_of(Tweak tweak) {
  constexpr size_t page_id_bits = 8 * nonce_page_id_bytes;
  return {.low = tweak.page_id | tweak.version << page_id_bits, .high = tweak.version >> (64 - page_id_bits)};
}

}  // namespace farseal::secure
