#include "unikernel/net/reassembly.h"

#include <algorithm>

namespace farseal::kernel {

// A new packet takes the place of the oldest.
Reassembly::Partial& Reassembly::partial_for(const Packet& piece, u64 now_ns) {
  constexpr u64 patience_ns = 30'000'000'000;
  for (Partial& partial : partials_) {
    if (now_ns < partial.expires_ns && partial.identity == piece.fragment->identity &&
        partial.header.source == piece.source && partial.header.destination == piece.destination &&
        partial.header.protocol == piece.protocol)
      return partial;
  }
  Partial& oldest = *std::ranges::min_element(partials_, {}, &Partial::expires_ns);
  return oldest = {piece, piece.fragment->identity, now_ns + patience_ns, 0, std::nullopt, {}, {}};
}

// False if the fragment contradicts the others, or RAM is short. A duplicate changes nothing.
bool Reassembly::insert(Partial& partial, const Fragment& fragment, std::span<const u8> bytes) {
  const size_t end = fragment.offset + bytes.size();
  if (end > partial.total_bytes.value_or(largest_payload)) return false;
  if (fragment.is_last ? header_room + end < partial.bytes.size() : bytes.size() % unit_bytes != 0)
    return false;
  if (fragment.is_last) partial.total_bytes = end;
  size_t fresh_bytes = 0;
  for (size_t offset = fragment.offset; offset < end; offset += unit_bytes) {
    if (!partial.held_units[offset / unit_bytes]) fresh_bytes += std::min(unit_bytes, end - offset);
    partial.held_units[offset / unit_bytes] = true;
  }
  if (!partial.bytes.resize(std::max(partial.bytes.size(), header_room + end))) return false;
  if (fresh_bytes != bytes.size()) return fresh_bytes == 0;
  copy_bytes(bytes, partial.bytes.data() + header_room + fragment.offset);
  partial.held_bytes += fresh_bytes;
  return true;
}

std::optional<Packet> Reassembly::add(const Packet& piece, u64 now_ns) {
  Partial& partial = partial_for(piece, now_ns);
  const bool is_sound = insert(partial, *piece.fragment, piece.payload);
  if (is_sound && partial.held_bytes != partial.total_bytes) return std::nullopt;
  partial.expires_ns = 0;
  if (!is_sound) return std::nullopt;
  const std::span whole = partial.bytes.bytes().subspan(header_room - header_bytes(piece, false));
  if (piece.source.is_v4() && whole.size() > largest_payload) return std::nullopt;
  write_header(whole, partial.header, std::nullopt);
  const std::optional<Packet> packet = parse_packet(whole);
  return packet && !packet->fragment ? packet : std::nullopt;
}

}  // namespace farseal::kernel
