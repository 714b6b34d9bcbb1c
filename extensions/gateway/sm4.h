// The control plane's part of SM4 (GB/T 32907): the combined S-box and linear-transform tables, and round
// keys.
#pragma once

#include <array>
#include <cstdint>

#include "extensions/gateway/formats.h"

namespace farseal::gateway {

using Block = std::array<uint8_t, block_bytes>;

const CipherTables& cipher_tables();
RoundKeys expand_key(const Block& key);
Block encrypt_block(const RoundKeys& round_keys, const Block& block);

}  // namespace farseal::gateway
