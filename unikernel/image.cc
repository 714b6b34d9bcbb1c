#include "unikernel/image.h"

#include <sys/stat.h>

#include <utility>

#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u32 image_format = 3;
constexpr std::array<char, 8> image_magic{"FARSEAL"};
constexpr u64 largest_bytes = 1792 * mib;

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

bool has_sound_strings(const Payload& payload) {
  if (!fits_within(sizeof(payload), payload.strings_bytes, payload.bytes)) return false;
  const std::string_view all = payload.text(sizeof(payload), payload.strings_bytes);
  return all.ends_with('\0') && std::cmp_equal(std::ranges::count(all, '\0'),
                                               u64{2} + payload.argument_count + payload.variable_count);
}

// A file's pages are mapped where they lie.
bool is_sound(const Payload::Entry& entry, u64 payload_bytes) {
  return entry.flags <= Payload::Entry::scratch_flag &&
         fits_within(entry.path_offset, entry.path_bytes, payload_bytes) &&
         fits_within(entry.data_offset, entry.data_bytes, payload_bytes) &&
         (S_ISREG(entry.mode) ? entry.data_offset % page_bytes == 0
                              : S_ISDIR(entry.mode) || S_ISLNK(entry.mode));
}

bool has_sound_entries(const Payload& payload) {
  return payload.entries_offset % alignof(Payload::Entry) == 0 && payload.entries_offset <= payload.bytes &&
         payload.entry_count <= (payload.bytes - payload.entries_offset) / sizeof(Payload::Entry) &&
         std::ranges::all_of(payload.entries(),
                             [&](const Payload::Entry& entry) { return is_sound(entry, payload.bytes); });
}

Text damaged(const char* how) { return Text("the image is damaged: ", how); }

}  // namespace

Payload::Strings Payload::strings() const {
  std::string_view rest = text(sizeof(*this), strings_bytes);
  const std::string_view path = take_until(rest, '\0');
  take_until(rest, '\0');  // the working folder
  const std::string_view from_arguments = rest;
  for (u32 count = 0; count < argument_count; ++count) take_until(rest, '\0');
  return {path, prefix_of(from_arguments, from_arguments.size() - rest.size()), rest};
}

std::string_view Payload::working_folder() const {
  std::string_view rest = text(sizeof(*this), strings_bytes);
  take_until(rest, '\0');
  return take_until(rest, '\0');
}

Text fault_in_header(const Payload& payload) {
  if (payload.magic != image_magic)
    return Text("this kernel has no program with it; make an image with `farseal image`");
  if (payload.format != image_format)
    return Text("the payload has format ", payload.format, ", and this kernel reads ", image_format);
  if (payload.bytes == 0 || payload.bytes % page_bytes != 0 || payload.bytes > largest_bytes)
    return damaged("its size is wrong");
  return {};
}

Text fault_in_contents(const Payload& payload, u64 loaded_bytes, bool checks_sum) {
  constexpr size_t first = offsetof(Payload, argument_count);
  if (payload.bytes > loaded_bytes) return damaged("it is cut short");
  if (checks_sum && crc32(bytes_in(payload.text(first, payload.bytes - first))) != payload.crc32)
    return damaged("its checksum is wrong");
  if (!has_sound_strings(payload)) return damaged("its arguments and variables do not match their counts");
  if (!has_sound_entries(payload)) return damaged("its list of files does not match its contents");
  return {};
}

}  // namespace farseal::kernel
