// One key of either cipher, ready for any CPU engine. Its owner keeps it out of swap and dumps, and wipes it.
#pragma once

#include "crypto/key_schedule.h"
#include "crypto/page_format.h"

namespace farseal::secure {

class PageKey {
 public:
  constexpr PageKey() = default;
  PageKey(const PageKey&) = delete;
  PageKey& operator=(const PageKey&) = delete;

  // XTS takes 32 or 64 bytes whose two halves differ, and GCM 16 or 32. Anything else gives false and
  // leaves no key.
  [[nodiscard]] bool load(std::span<const u8> raw, Cipher cipher = Cipher::xts_crc64);
  void wipe();

  bool loaded() const { return raw_bytes_ != 0; }
  Cipher cipher() const { return cipher_; }
  std::span<const u8> raw() const { return {raw_, raw_bytes_}; }

  // The schedule is empty on a CPU without AES-NI or PCLMULQDQ, where no engine reads it.
  const KeySchedule& schedule() const { return schedule_; }

 private:
  KeySchedule schedule_{};
  u8 raw_[xts256_key_bytes]{};
  size_t raw_bytes_ = 0;
  Cipher cipher_ = Cipher::xts_crc64;
};

}  // namespace farseal::secure
