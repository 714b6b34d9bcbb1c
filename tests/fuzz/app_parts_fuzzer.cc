// Parts of requests at the reassembler. A service must see a request only once all of its bytes have come.
#include <map>

#include "apps/reassembler.h"
#include "farseal.h"
#include "tests/fuzz/input.h"

using namespace farseal;
using namespace farseal::apps;
using fuzz::require;

namespace {

constexpr size_t dimension = 1000;

// Each token has a search of its own, and every component of it is the token plus 1.
std::vector<u8> request_of(u64 token) {
  const Request request{
      {request_magic, protocol_version, Operation::search, Status::ok, token}, 0, dimension};
  const std::vector<float> query(dimension, static_cast<float>(token + 1));
  std::vector<u8> bytes(sizeof(request) + dimension * sizeof(float));
  std::memcpy(bytes.data(), &request, sizeof(request));
  std::memcpy(&bytes[sizeof(request)], query.data(), dimension * sizeof(float));
  return bytes;
}

class Unmixed final : public Service {
  u64 items() const override { return 1; }
  u64 max_count(Operation operation) const override { return operation == Operation::search ? dimension : 0; }
  Answer search(std::span<const float> query, u8* /*body*/) const override {
    require(query[0] >= 1 && std::ranges::count(query, query[0]) == dimension);
    return {Status::ok};
  }
};

}  // namespace

// Each packet is a token, a place and a choice (1 byte each). A choice of 128 or more forges the part's last
// two fields and its length, from 10 more bytes.
extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {  // NOLINT(readability-identifier-naming)
  fuzz::Input input(data, size);
  const Unmixed service;
  Reassembler reassembler(service);
  std::map<u64, u64> arrived;  // by token, a bit for each part
  std::array<u8, FARSEAL_MAX_MESSAGE> reply{};
  for (size_t packets = 0; packets < size / 3; ++packets) {
    const u64 token = input.next<u8>() % 8;
    const std::vector<u8> request = request_of(token);
    const size_t place = input.next<u8>() % parts_of(request.size());
    const auto choice = input.next<u8>();
    const bool is_forged = choice >= 128;
    Part part{part_magic,
              protocol_version,
              Operation::search,
              static_cast<u16>(choice & Part::wants_receipt),
              7,
              token,
              static_cast<u32>(request.size()),
              static_cast<u32>(place * part_bytes)};
    std::vector<u8> packet(sizeof(part) + std::min(part_bytes, request.size() - part.offset));
    std::memcpy(&packet[sizeof(part)], &request[part.offset], packet.size() - sizeof(part));
    if (is_forged) {
      part.token += 8;
      part.request_bytes = input.next<u32>();
      part.offset = input.next<u32>();
      packet.assign(sizeof(part), 0);
    }
    std::memcpy(packet.data(), &part, sizeof(part));
    if (is_forged) packet.resize(input.next<u16>() % FARSEAL_MAX_MESSAGE);

    const size_t bytes = reassembler.handle(packet.data(), packet.size(), reply.data());
    const auto answer = fuzz::Input(reply.data(), bytes).next<Header>();
    const bool is_answered = bytes > 0 && answer.magic == reply_magic && answer.status == Status::ok;
    if (!is_forged) arrived[token] |= u64{1} << place;
    const bool is_complete = !is_forged && arrived[token] == (u64{1} << parts_of(request.size())) - 1;
    require(is_answered == is_complete && (is_forged || (bytes > 0) == (is_complete || part.flags != 0)));
    if (!is_complete) continue;
    require(answer.id == token);
    arrived.erase(token);
  }
  return 0;
}
