// A record's key: its index in hexadecimal, so that keys sort as indices do, and then padding.
#pragma once

#include <rocksdb/slice.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "apps/protocol.h"

namespace farseal::apps {

class RecordKey {
 public:
  static constexpr size_t digits = 16;

  explicit RecordKey(u64 index) {
    text_.fill('.');
    for (size_t at = digits; at-- > 0; index >>= 4) text_[at] = "0123456789abcdef"[index & 0xf];
  }
  rocksdb::Slice slice() const { return {text_.data(), text_.size()}; }

  static u64 index_in(const rocksdb::Slice& key) {
    u64 index = ~u64{0};
    std::from_chars(key.data(), key.data() + std::min(digits, key.size()), index, 16);
    return index;
  }

 private:
  std::array<char, key_bytes> text_;
};

}  // namespace farseal::apps
