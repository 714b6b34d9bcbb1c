// Integer names, page size and raw-memory helpers for the freestanding core.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace farseal {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

inline constexpr size_t kib = 1024;
inline constexpr size_t mib = 1024 * kib;
inline constexpr size_t gib = 1024 * mib;
inline constexpr size_t page_bytes = 4096;
inline constexpr size_t cache_line_bytes = 64;

constexpr u64 round_down(u64 value, u64 unit) { return value - value % unit; }
constexpr u64 round_up(u64 value, u64 unit) { return round_down(value + unit - 1, unit); }

// True if [offset, offset + length) lies within [0, size), whatever the three values are.
constexpr bool fits_within(u64 offset, u64 length, u64 size) {
  return offset <= size && length <= size - offset;
}

// Zeroes a secret in a way that the compiler cannot drop as a dead store.
inline void wipe(void* secret, size_t bytes) {
  __builtin_memset(secret, 0, bytes);
  asm volatile("" : : "r"(secret) : "memory");
}

// memcpy would leave it in vector registers, which the next signal or lazily bound call saves on the stack.
inline void copy_secret(void* destination, const void* secret, size_t bytes) {
  asm volatile("rep movsb" : "+D"(destination), "+S"(secret), "+c"(bytes) : : "memory");
}

// For bulk, since gcc 12's std::ranges::copy goes a byte at a time from a span. Gives the end of the copy.
inline u8* copy_bytes(std::span<const u8> from, u8* to) {
  if (!from.empty()) __builtin_memcpy(to, from.data(), from.size());
  return to + from.size();
}

}  // namespace farseal
