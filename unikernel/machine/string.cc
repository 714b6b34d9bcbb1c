// The functions that a compiler may call by itself. They go 16 bytes at a time because QEMU emulates
// `rep movsb` a byte at a time.
#include "base/bytes.h"

namespace {

using farseal::u64;
using farseal::u8;

using Block [[gnu::vector_size(16), gnu::may_alias, gnu::aligned(1)]] = u8;
constexpr size_t stride = 4 * sizeof(Block);
constexpr size_t long_stride = 8 * sizeof(Block);

}  // namespace

extern "C" {

void* memmove(void* destination, const void* source, size_t bytes) {
  auto* to = static_cast<u8*>(destination);
  const auto* from = static_cast<const u8*>(source);
  if (reinterpret_cast<u64>(to) - reinterpret_cast<u64>(from) < bytes) {
    while (bytes >= sizeof(Block)) {
      bytes -= sizeof(Block);
      *reinterpret_cast<Block*>(to + bytes) = *reinterpret_cast<const Block*>(from + bytes);
    }
    while (bytes-- > 0) to[bytes] = from[bytes];
    return destination;
  }
  for (; bytes >= long_stride; bytes -= long_stride, to += long_stride, from += long_stride) {
#pragma GCC unroll 8
    for (size_t block = 0; block < long_stride / sizeof(Block); ++block)
      reinterpret_cast<Block*>(to)[block] = reinterpret_cast<const Block*>(from)[block];
  }
  for (; bytes >= sizeof(Block); bytes -= sizeof(Block), to += sizeof(Block), from += sizeof(Block)) {
    *reinterpret_cast<Block*>(to) = *reinterpret_cast<const Block*>(from);
  }
  while (bytes-- > 0) *to++ = *from++;
  return destination;
}

[[gnu::alias("memmove")]] void* memcpy(void* destination, const void* source, size_t bytes);

void* memset(void* destination, int value, size_t bytes) {
  auto* to = static_cast<u8*>(destination);
  const Block filled = Block{} + static_cast<u8>(value);
  for (; bytes >= stride; bytes -= stride, to += stride) {
#pragma GCC unroll 4
    for (size_t block = 0; block < 4; ++block) reinterpret_cast<Block*>(to)[block] = filled;
  }
  while (bytes-- > 0) *to++ = static_cast<u8>(value);
  return destination;
}

int memcmp(const void* first, const void* second, size_t bytes) {
  const auto* left = static_cast<const u8*>(first);
  const auto* right = static_cast<const u8*>(second);
  for (size_t index = 0; index < bytes; ++index) {
    if (left[index] != right[index]) return left[index] - right[index];
  }
  return 0;
}

[[gnu::alias("memcmp")]] int bcmp(const void* first, const void* second, size_t bytes);

const void* memchr(const void* memory, int value, size_t bytes) {
  for (const u8& byte : std::span(static_cast<const u8*>(memory), bytes)) {
    if (byte == static_cast<u8>(value)) return &byte;
  }
  return nullptr;
}

size_t strlen(const char* text) {
  size_t length = 0;
  while (text[length] != '\0') ++length;
  return length;
}

}  // extern "C"
