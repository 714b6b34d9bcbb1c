// Packets at an application's checkpoint. It must see only requests within its limits.
#include <array>

#include "apps/service.h"
#include "farseal.h"
#include "tests/fuzz/input.h"

using namespace farseal;
using namespace farseal::apps;
using fuzz::require;

namespace {

class Strict final : public Service {
 public:
  explicit Strict(u64 dimension) : dimension_(dimension) {}

  mutable size_t answered_bytes = 0;

 private:
  u64 items() const override { return 1000; }
  u64 max_count(Operation operation) const override {
    if (operation == Operation::search) return dimension_;
    if (operation == Operation::set) return 1;
    return operation == Operation::scan ? max_scan_records : operation == Operation::get ? 1 : 0;
  }
  Answer answer(const Request& request, u8* body) const override {
    require(request.header.magic == request_magic && request.header.version == protocol_version &&
            request.header.operation != Operation::search && !is_write(request.header.operation) &&
            request.index < items() && request.count >= 1 &&
            request.count <= max_count(request.header.operation));
    return fill(body);
  }
  size_t value_bytes() const override { return 16; }
  Answer write(const Request& request, std::span<const u8> value, u8* body) const override {
    require(request.header.operation == Operation::set && request.index < items() && value.size() == 16);
    return fill(body);
  }
  Answer search(std::span<const float> query, u8* body) const override {
    require(query.size() == dimension_);
    for (const float component : query) require(__builtin_fabsf(component) <= max_component);
    return fill(body);
  }
  Answer fill(u8* body) const {
    std::fill_n(body, max_body_bytes, 1);
    return {Status::ok, answered_bytes = max_body_bytes};
  }

  u64 dimension_;
};

}  // namespace

// The service's dimension (2 bytes), and then the packet.
extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {  // NOLINT(readability-identifier-naming)
  fuzz::Input input(data, size);
  const Strict service(input.next<u16>() % (max_dimension + 1));
  const std::span<const u8> packet = input.take_all();
  std::array<u8, FARSEAL_MAX_MESSAGE> reply{};
  const size_t bytes = service.handle(packet.data(), packet.size(), reply.data());
  require(bytes == (packet.size() < sizeof(Header) ? 0 : sizeof(Header) + service.answered_bytes));
  if (bytes == 0) return 0;

  const auto asked = fuzz::Input(packet.data(), packet.size()).next<Header>();
  const auto answered = fuzz::Input(reply.data(), bytes).next<Header>();
  require(answered.magic == reply_magic && answered.id == asked.id && answered.operation == asked.operation &&
          (answered.status == Status::ok) == (service.answered_bytes != 0));
  return 0;
}
