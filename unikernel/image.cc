#include "unikernel/image.h"

#include <utility>

#include "unikernel/memory/page_table.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u32 image_format = 2;
constexpr std::array<char, 8> image_magic{"FARSEAL"};

// zlib's, eight bytes at a time.
u32 crc32(std::span<const u8> bytes) {
  std::array<std::array<u32, 256>, 8> tables{};
  for (u32 byte = 0; byte < 256; ++byte) {
    u32 remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder % 2 != 0 ? 0xedb8'8320 : 0);
      table[byte] = remainder;
    }
  }
  u32 sum = ~u32{0};
  for (; bytes.size() >= sizeof(u64); bytes = bytes.subspan(sizeof(u64))) {
    const u64 word = load<u64>(bytes.data()) ^ std::exchange(sum, 0);
#pragma GCC unroll 8
    for (size_t index = 0; index < tables.size(); ++index) sum ^= tables[7 - index][word >> 8 * index & 255];
  }
  for (const u8 byte : bytes) sum = sum >> 8 ^ tables[0][(sum ^ byte) & 255];
  return ~sum;
}

}  // namespace

const Payload& payload_at(u64 physical_address) {
  const auto& payload = *reinterpret_cast<const Payload*>(direct(physical_address));
  if (payload.magic != image_magic)
    stop(Text("this kernel has no program with it; make an image with `farseal image`"));
  if (payload.format != image_format)
    stop(Text("the payload has format ", payload.format, ", and this kernel reads ", image_format));
  return payload;
}

void check_sum(const Payload& payload, u64 loaded_bytes) {
  constexpr size_t first = offsetof(Payload, argument_count);
  if (payload.bytes < sizeof(payload) || payload.bytes > loaded_bytes ||
      crc32(bytes_in(payload.text(first, payload.bytes - first))) != payload.crc32) {
    stop(Text("the image is damaged: its checksum is wrong"));
  }
}

}  // namespace farseal::kernel
