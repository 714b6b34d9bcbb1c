// Page format 1 written the slow, obvious way, sharing no code with the engines.
#pragma once

#include <string>
#include <vector>

#include "crypto/page_format.h"

namespace farseal::secure::oracle {

using Bytes = std::vector<u8>;

Bytes seeded_bytes(size_t count, u64 seed);
Bytes counting_bytes(size_t count);
std::string sha256_hex(const Bytes& bytes);

u64 bitwise_crc64(const Bytes& bytes);

// A correct page has zero padding.
Bytes seal_xts(const Bytes& key, Tweak tweak, const Bytes& page, u64 padding = 0);

// Drops whatever of the tweak does not fit the nonce, which an engine must never do.
Bytes seal_gcm(const Bytes& key, Tweak tweak, const Bytes& page);

Bytes seal(Cipher cipher, const Bytes& key, Tweak tweak, const Bytes& page);

}  // namespace farseal::secure::oracle
