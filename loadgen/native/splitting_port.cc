#include "loadgen/native/splitting_port.h"

#include <algorithm>
#include <random>

namespace farseal::loadgen {

using apps::Part;

static_assert(sizeof(Part) + apps::part_bytes <= fabric::max_packet_bytes);

// The tokens do not follow the run's seed, since two generators with one seed must not share them.
SplittingPort::SplittingPort() {
  std::random_device random;
  token_ = std::uniform_int_distribution<u64>()(random);
}

std::optional<u64> SplittingPort::send(std::span<const u8> request, u64 tag) {
  send_rest();
  if (has_rest()) return std::nullopt;
  if (request.size() <= fabric::max_packet_bytes || !apps::starts_with(request, apps::request_magic))
    return below_->send(request, tag);

  ++token_;
  tag_ = tag;
  offset_ = 0;
  waiting_.clear();
  const std::optional<u64> timestamp_ns = send_part(request);
  if (!timestamp_ns) return std::nullopt;
  while (offset_ < request.size() && send_part(request)) continue;
  if (offset_ < request.size()) waiting_.assign(request.begin(), request.end());
  return timestamp_ns;
}

bool SplittingPort::send_rest() {
  const size_t before = offset_;
  while (has_rest() && send_part(waiting_)) continue;
  return offset_ != before;
}

std::optional<u64> SplittingPort::send_part(std::span<const u8> request) {
  apps::Header header;
  std::memcpy(&header, request.data(), sizeof(header));
  const Part part{.magic = apps::part_magic,
                  .version = header.version,
                  .operation = header.operation,
                  .flags = 0,
                  .id = header.id,
                  .token = token_,
                  .request_bytes = static_cast<u32>(request.size()),
                  .offset = static_cast<u32>(offset_)};
  const size_t bytes = std::min(apps::part_bytes, request.size() - offset_);
  std::array<u8, sizeof(Part) + apps::part_bytes> packet;
  std::memcpy(packet.data(), &part, sizeof(part));
  std::memcpy(&packet[sizeof(part)], &request[offset_], bytes);
  const std::optional<u64> timestamp_ns = below_->send(std::span(packet).first(sizeof(part) + bytes), tag_);
  if (timestamp_ns) offset_ += bytes;
  return timestamp_ns;
}

}  // namespace farseal::loadgen
