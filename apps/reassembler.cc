#include "apps/reassembler.h"

#include <algorithm>

namespace farseal::apps {
namespace {

static_assert(parts_of(max_request_bytes) < 64, "each part needs a bit of Incomplete::missing");

Status check(const Part& part, size_t packet_bytes) {
  if (part.version != protocol_version) return Status::bad_version;
  const bool is_placed = part.request_bytes >= sizeof(Header) && part.request_bytes <= max_request_bytes &&
                         part.offset < part.request_bytes && part.offset % part_bytes == 0;
  const size_t contents = std::min<size_t>(part_bytes, part.request_bytes - part.offset);
  return is_placed && packet_bytes == sizeof(Part) + contents ? Status::ok : Status::bad_length;
}

size_t write_header(u32 magic, const Part& part, Status status, void* reply) {
  const Header header{magic, protocol_version, part.operation, status, part.id};
  std::memcpy(reply, &header, sizeof(header));
  return sizeof(header);
}

}  // namespace

size_t Reassembler::handle(const void* packet, size_t packet_bytes, void* reply) {
  const std::span bytes(static_cast<const u8*>(packet), packet_bytes);
  if (!starts_with(bytes, part_magic)) return service_.handle(packet, packet_bytes, reply);
  // Copied once, so that what is checked is what is used.
  Part part{};
  std::memcpy(&part, packet, std::min(packet_bytes, sizeof(part)));
  if (const Status status = check(part, packet_bytes); status != Status::ok)
    return write_header(reply_magic, part, status, reply);

  const std::vector<u8> request = add(part, bytes.subspan(sizeof(Part)));
  if (!request.empty()) return service_.handle(request.data(), request.size(), reply);
  return (part.flags & Part::wants_receipt) != 0 ? write_header(part_magic, part, Status::ok, reply) : 0;
}

std::vector<u8> Reassembler::add(const Part& part, std::span<const u8> contents) {
  const std::lock_guard lock(mutex_);
  auto found = std::ranges::find_if(incomplete_, [&](const Incomplete& other) {
    return other.token == part.token && other.id == part.id && other.request.size() == part.request_bytes;
  });
  if (found == incomplete_.end()) {
    if (incomplete_.size() == most_incomplete) incomplete_.pop_back();
    const u64 every_part = (u64{1} << parts_of(part.request_bytes)) - 1;
    incomplete_.push_front({part.token, part.id, every_part, std::vector<u8>(part.request_bytes)});
    found = incomplete_.begin();
  }
  std::memcpy(&found->request[part.offset], contents.data(), contents.size());
  found->missing &= ~(u64{1} << part.offset / part_bytes);
  if (found->missing != 0) return {};
  std::vector<u8> request = std::move(found->request);
  incomplete_.erase(found);
  return request;
}

}  // namespace farseal::apps
