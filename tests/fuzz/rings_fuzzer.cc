// Whatever a guest leaves in its rings, the software RNIC touches only local memory and the pool, and gives a
// cipher only loaded keys and tweaks that fit.
#include <cstring>
#include <deque>

#include "crypto/passes.h"
#include "fabric/rnic/driver.h"
#include "fabric/rnic/forwarder.h"
#include "fabric/rnic/requester.h"
#include "tests/fuzz/input.h"

// The engine below reads no schedule, which spares this program the slowest files to compile.
void farseal::secure::aesni_expand_xts_key(const u8* /*raw*/, size_t /*bytes*/, KeySchedule& /*schedule*/) {}
void farseal::secure::aesni_expand_gcm_key(const u8* /*raw*/, size_t /*bytes*/, KeySchedule& /*schedule*/) {}

namespace farseal::fuzz {
namespace {

// Requires what the real engines trap on, and touches the same bytes where the sanitizer can see it.
class CopyingEngine final : public secure::CpuEngine {
 public:
  const char* name() const override { return "copying"; }
  void seal(const secure::PageKey& key, secure::Tweak tweak, const u8* page, u8* sealed) override {
    require(key.loaded() && tweak_fits(key.cipher(), tweak));
    std::memcpy(sealed, page, page_bytes);
    std::memcpy(sealed + page_bytes, &tweak, sizeof(tweak));
  }
  bool open(const secure::PageKey& key, secure::Tweak tweak, const u8* sealed, u8* page) override {
    require(key.loaded());
    std::memcpy(page, sealed, page_bytes);
    return std::memcmp(sealed + page_bytes, &tweak, sizeof(tweak)) == 0;
  }
};

class NoWaker final : public rnic::Waker {
 public:
  void wake_engine() override {}
};

class Device {
 public:
  rnic::DeviceMemory& operator*() const { return *reinterpret_cast<rnic::DeviceMemory*>(memory_.data()); }

 private:
  posix::Mapping memory_ = posix::Mapping::anonymous(sizeof(rnic::DeviceMemory));
};

template <typename T>
void scribble(T& object, size_t first_bytes, Input& input) {
  const std::span<u8> rest =
      std::span(reinterpret_cast<u8*>(&object), first_bytes).subspan(input.next<u32>() % first_bytes);
  copy_bytes(input.take(std::min<size_t>(input.next<u8>(), rest.size())), rest.data());
}

void play_the_guest(rnic::DeviceMemory& device, Input& input) {
  const u8 choice = input.next<u8>();
  rnic::QueuePairRings& rings = device.queue_pairs[choice / 16];
  switch (choice % 8) {
    case 0:
      device.queue_pairs_open = input.next<u32>();
      return;
    case 1:
      rings.doorbell = input.next<u64>();
      return;
    case 2:
      return scribble(rings, sizeof(rings), input);
    default:
      copy_bytes(input.take(sizeof(rnic::SendEntry)),
                 reinterpret_cast<u8*>(&rings.requests[rings.doorbell++ % rnic::ring_entries]));
  }
}

// With `forwarding`, the requester is the link behind a forwarder.
void feed_the_rings(Input& input, bool forwarding) {
  std::vector<u8> local(3 * page_bytes);
  std::vector<u8> pool(2 * secure::sealed_bytes);
  local[0] = 1;  // so that an XTS key is there
  const Device inner;
  const Device outer;
  CopyingEngine engine;
  NoWaker waker;
  const auto requester =
      std::make_unique<rnic::Requester>(rnic::Requester::Wiring{*inner, local, pool}, engine);
  rnic::Driver link(*inner, waker);
  const auto forwarder = forwarding ? std::make_unique<rnic::Forwarder>(*outer, link, 0) : nullptr;
  rnic::DeviceMemory& device = forwarding ? *outer : *inner;
  device.queue_pairs_open = 2;
  while (!input.empty()) {
    play_the_guest(device, input);
    for (int turns = input.next<u8>() % 4; turns > 0; --turns) {
      if (forwarding) forwarder->poll();
      requester->poll();
    }
  }
}

// A small ring, so that it wraps. Its records come last, so the sanitizer guards their end.
void feed_a_packet_ring(Input& input) {
  using Ring = fabric::BasicPacketRing<8 * kib>;
  const auto ring = std::make_unique<Ring>();
  std::vector<u8> packet(fabric::max_packet_bytes + 1);
  std::deque<fabric::PacketHeader> pushed;
  for (bool is_intact = true; !input.empty();) {
    const u8 choice = input.next<u8>() % 8;
    if (choice == 0) {
      scribble(*ring, input.next<u8>() % 2 == 0 ? sizeof(Ring) : 3 * cache_line_bytes, input);
      is_intact = false;
    } else if (choice < 5) {
      const fabric::PacketHeader header{input.next<u16>() % (packet.size() + 1), input.next<u8>()};
      std::ranges::fill(packet, header.tag);
      if (ring->push(std::span(packet).first(header.size), header.tag)) pushed.push_back(header);
    } else {
      const auto header = ring->pop(std::span(packet).first<fabric::max_packet_bytes>());
      require(!header || header->size <= fabric::max_packet_bytes);
      if (!is_intact) continue;
      require(header.has_value() != pushed.empty());
      if (!header) continue;
      const auto bytes = std::span(packet).first(header->size);
      require(header->size == pushed.front().size && header->tag == pushed.front().tag &&
              std::cmp_equal(std::ranges::count(bytes, header->tag), header->size));
      pushed.pop_front();
    }
  }
}

}  // namespace
}  // namespace farseal::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT: libFuzzer's name
  farseal::fuzz::Input input(data, size);
  const int part = input.next<uint8_t>() % 3;
  if (part == 2) {
    farseal::fuzz::feed_a_packet_ring(input);
  } else {
    farseal::fuzz::feed_the_rings(input, part == 1);
  }
  return 0;
}
