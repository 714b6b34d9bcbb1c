#include "apps/service.h"

#include <algorithm>

#include "farseal.h"

namespace farseal::apps {

static_assert(sizeof(Header) + max_body_bytes == FARSEAL_MAX_MESSAGE);

Status Service::check(const Request& request, size_t packet_bytes) const {
  if (request.header.magic != request_magic) return Status::bad_magic;
  if (request.header.version != protocol_version) return Status::bad_version;
  const bool is_search = request.header.operation == Operation::search;
  if (is_search && request.count > max_dimension) return Status::bad_count;
  const u64 count_limit = max_count(request.header.operation);
  const bool writes = is_write(request.header.operation);
  if (writes && count_limit == 0) return Status::bad_operation;
  const size_t payload_bytes = is_search ? request.count * sizeof(float) : writes ? value_bytes() : 0;
  if (packet_bytes != sizeof(Request) + payload_bytes) return Status::bad_length;
  if (count_limit == 0) return Status::bad_operation;
  if (request.index >= items()) return Status::bad_index;
  if (request.count == 0 || request.count > count_limit) return Status::bad_count;
  if (is_search && request.count != count_limit) return Status::bad_count;
  return Status::ok;
}

Service::Answer Service::check_and_search(const u8* components, size_t dimension, u8* body) const {
  std::array<float, max_dimension> copy;
  std::memcpy(copy.data(), components, dimension * sizeof(float));
  const std::span query(copy.data(), dimension);
  return std::ranges::all_of(query, is_sound_component) ? search(query, body) : Answer{Status::bad_vector};
}

Service::Answer Service::dispatch(const Request& request, std::span<const u8> payload, u8* body) const {
  if (request.header.operation == Operation::search)
    return check_and_search(payload.data(), request.count, body);
  return is_write(request.header.operation) ? write(request, payload, body) : answer(request, body);
}

size_t Service::handle(const void* packet, size_t packet_bytes, void* reply) const {
  if (packet_bytes < sizeof(Header)) return 0;
  // Copied once, so that what is checked is what is used.
  Request request{};
  std::memcpy(&request, packet, std::min(packet_bytes, sizeof(request)));

  Answer result{check(request, packet_bytes)};
  if (result.status == Status::ok) {
    const std::span payload =
        std::span(static_cast<const u8*>(packet), packet_bytes).subspan(sizeof(Request));
    result = dispatch(request, payload, static_cast<u8*>(reply) + sizeof(Header));
  }

  const Header header{reply_magic, protocol_version, request.header.operation, result.status,
                      request.header.id};
  std::memcpy(reply, &header, sizeof(header));
  return sizeof(header) + result.body_bytes;
}

}  // namespace farseal::apps
