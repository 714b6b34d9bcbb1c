// A whole page whose sealed form is known, for testing an engine before it is trusted.
#pragma once

#include "crypto/page_format.h"

namespace farseal::secure {

void known_key(std::span<u8, xts128_key_bytes> key);
void known_page(u8* page);
Tweak known_tweak();

// Returns whether all `sealed_bytes` bytes at `sealed` are known_page() sealed under known_key() and
// known_tweak(). GCM uses the first 16 bytes of known_key().
bool is_known_sealed_page(const u8* sealed, Cipher cipher = Cipher::xts_crc64);

}  // namespace farseal::secure
