// A record's value, which shows which write made it. Version 0 is the value that the record was loaded with.
#pragma once

#include <cstring>
#include <optional>

#include "apps/seeded_words.h"

namespace farseal::apps {

// The first word gives the version, and the second tells whether that is true.
inline constexpr size_t least_value_bytes = 16;

class RecordValues {
 public:
  RecordValues(u64 seed, size_t bytes) : seed_(seed), bytes_(bytes) {}

  size_t bytes() const { return bytes_; }

  // `value` has room for bytes(), and may be unaligned.
  void write(u64 index, u64 version, u8* value) const {
    for_each_word(index, version,
                  [&](size_t offset, u64 word, size_t count) { std::memcpy(value + offset, &word, count); });
  }

  u64 version_in(u64 index, u64 first_word) const { return first_word ^ seeded_word(seed_, index * words()); }

  // Nothing if no write to this record ever makes those bytes.
  std::optional<u64> version_of(u64 index, std::span<const u8> value) const {
    if (value.size() != bytes_) return std::nullopt;
    u64 first_word;
    std::memcpy(&first_word, value.data(), sizeof(first_word));
    const u64 version = version_in(index, first_word);
    bool is_same = true;
    for_each_word(index, version, [&](size_t offset, u64 word, size_t count) {
      is_same &= std::memcmp(&value[offset], &word, count) == 0;
    });
    return is_same ? std::optional(version) : std::nullopt;
  }

 private:
  u64 words() const { return round_up(bytes_, sizeof(u64)) / sizeof(u64); }

  void for_each_word(u64 index, u64 version, auto visit) const {
    const u64 first = index * words();
    const u64 seed = version == 0 ? seed_ : seeded_word(seed_, ~version);
    visit(0, seeded_word(seed_, first) ^ version, sizeof(u64));
    const size_t whole = bytes_ / sizeof(u64);
    for (size_t word = 1; word < whole; ++word)
      visit(word * sizeof(u64), seeded_word(seed, first + word), sizeof(u64));
    if (const size_t rest = bytes_ % sizeof(u64))
      visit(whole * sizeof(u64), seeded_word(seed, first + whole), rest);
  }

  u64 seed_;
  size_t bytes_;
};

}  // namespace farseal::apps
