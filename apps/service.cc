#include "apps/service.h"

#include <algorithm>

#include "farseal.h"

namespace farseal::apps {

static_assert(sizeof(Header) + value_bytes <= FARSEAL_MAX_MESSAGE);

Status Service::check(const Request& request, size_t packet_bytes) const {
  if (request.header.magic != request_magic) return Status::bad_magic;
  if (request.header.version != protocol_version) return Status::bad_version;
  if (packet_bytes != sizeof(Request)) return Status::bad_length;
  const u64 count_limit = max_count(request.header.operation);
  if (count_limit == 0) return Status::bad_operation;
  if (request.index >= items()) return Status::bad_index;
  if (request.count == 0 || request.count > count_limit) return Status::bad_count;
  return Status::ok;
}

size_t Service::handle(const void* packet, size_t packet_bytes, void* reply) const {
  if (packet_bytes < sizeof(Header)) return 0;
  // Copied once, so that what is checked is what is used.
  Request request{};
  std::memcpy(&request, packet, std::min(packet_bytes, sizeof(request)));

  Answer result{check(request, packet_bytes)};
  if (result.status == Status::ok) result = answer(request, static_cast<u8*>(reply) + sizeof(Header));

  const Header header{reply_magic, protocol_version, request.header.operation, result.status,
                      request.header.id};
  std::memcpy(reply, &header, sizeof(header));
  return sizeof(header) + result.body_bytes;
}

}  // namespace farseal::apps
