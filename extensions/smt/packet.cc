#include "extensions/smt/packet.h"

#include <algorithm>

namespace farseal::smt {
namespace {

// Header offsets, which match TCP's sequence number, acknowledgement, data offset, flags, window and options.
enum Place : u8 {
  offset_at = 4,
  length_at = 8,
  words_at = 12,
  type_at,
  format_at,
  flags_at,
  session_at = 24,
  id_at = 32
};
constexpr u8 header_words = header_bytes / 4 << 4;
constexpr u8 from_server_flag = 0x80;

bool is_sound_data(const Header& header, size_t bytes) {
  const bool is_handshake = header.content == Content::handshake;
  const u32 longest = is_handshake                        ? unscheduled_bytes
                      : header.content == Content::notice ? payload_bytes
                                                          : largest_on_wire;
  return header.length <= longest && header.offset < header.length && header.offset % payload_bytes == 0 &&
         bytes == std::min(payload_bytes, header.length - header.offset) &&
         is_handshake == (header.rpc.id < first_sealed_id);
}

}  // namespace

void write_header(const Header& header, u8* place) {
  std::fill_n(place, header_bytes, 0);
  store_big(place + offset_at, header.offset);
  store_big(place + length_at, header.length);
  place[words_at] = header_words;
  place[type_at] = static_cast<u8>(header.type);
  place[format_at] = format;
  place[flags_at] = static_cast<u8>(header.content) | (header.from_server ? from_server_flag : 0);
  store_big(place + session_at, header.rpc.session);
  store_big(place + id_at, header.rpc.id);
}

std::optional<Packet> parse_packet(std::span<const u8> bytes) {
  if (bytes.size() < header_bytes || bytes[words_at] != header_words || bytes[format_at] != format)
    return std::nullopt;
  const Header header{static_cast<Type>(bytes[type_at]),
                      (bytes[flags_at] & from_server_flag) != 0,
                      static_cast<Content>(bytes[flags_at] & ~from_server_flag),
                      {load_big<u64>(&bytes[session_at]), load_big<u64>(&bytes[id_at])},
                      load_big<u32>(&bytes[offset_at]),
                      load_big<u32>(&bytes[length_at])};
  const std::span<const u8> payload = bytes.subspan(header_bytes);
  if (header.type < Type::data || header.type > Type::no_session || header.content > Content::notice)
    return std::nullopt;
  const bool is_sound = header.type == Type::data
                            ? is_sound_data(header, payload.size())
                            : payload.empty() && fits_within(header.offset, header.length, largest_on_wire);
  return is_sound ? std::optional(Packet{header, payload}) : std::nullopt;
}

}  // namespace farseal::smt
