// AES-128-CMAC (RFC 4493) with no library, so that any kernel on any CPU can compute it. Without AES-NI it is
// in portable, constant-time code, where a block takes microseconds.
#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::secure {

using Block = std::array<u8, 16>;

class Cmac {
 public:
  explicit Cmac(const Block& key, bool may_use_aesni = true);
  Cmac(const Cmac&) = default;
  Cmac& operator=(const Cmac&) = default;
  ~Cmac() { wipe(this, sizeof(*this)); }

  Block tag(std::span<const u8> message) const;

 private:
  Block encrypt(Block block) const;

  std::array<Block, 11> round_keys_{};
  Block whole_block_key_{};
  Block padded_block_key_{};
  bool uses_aesni_;
};

// Compares two tags in constant time.
bool same_tag(const Block& a, const Block& b);

}  // namespace farseal::secure
