// AES-128-CMAC (RFC 4493) in portable, constant-time code with no library, so that any kernel on any CPU can
// speak the control protocol. A block takes microseconds, which suits control messages and nothing else.
#pragma once

#include <array>

#include "base/bytes.h"

namespace farseal::wire {

using Block = std::array<u8, 16>;

class Cmac {
 public:
  explicit Cmac(const Block& key);
  Cmac(const Cmac&) = default;
  Cmac& operator=(const Cmac&) = default;
  ~Cmac() { wipe(this, sizeof(*this)); }

  Block tag(std::span<const u8> message) const;

 private:
  Block encrypt(Block block) const;

  std::array<Block, 11> round_keys_{};
  Block whole_block_key_{};
  Block padded_block_key_{};
};

// Takes the same time wherever they differ.
bool same_tag(const Block& a, const Block& b);

}  // namespace farseal::wire
