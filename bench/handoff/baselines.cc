#include "bench/handoff/baselines.h"

#include <numeric>

#include "base/posix/random.h"
#include "crypto/gcrypt/engine.h"

namespace farseal::bench {
namespace {

using secure::sealed_bytes;

posix::Deadline in_a_minute() { return posix::Deadline(60'000'000'000); }

}  // namespace

Baseline::Baseline(handoff::Region& source) : source_(source) {
  source.for_each_sealed([this](u64 /*page*/, dilos::Slot slot, secure::Epoch epoch) {
    slots_.push_back(slot);
    epochs_.push_back(epoch);
  });
  if (!channel_key_.load(posix::random_value<wire::Block>(), secure::Cipher::aes_gcm))
    posix::fail("a key was refused");
  const posix::Descriptor listener = posix::listen_tcp(posix::resolve("127.0.0.1", 0).front());
  sending_ = posix::connect_tcp(posix::SocketAddress::of_this_end(listener.get()), in_a_minute());
  receiving_ = posix::accept_tcp(listener.get());
}

void Baseline::send(Kind kind) {
  secure::CpuEngine& engine = secure::require_cpu_engine();
  alignas(page_bytes) std::array<u8, page_bytes> page{};
  source_.mover().read(slots_, [&](size_t index, std::span<u8> bytes) {
    for (size_t offset = 0; kind == Kind::channel && offset < bytes.size(); offset += sealed_bytes, ++index) {
      if (!engine.open(source_.pager().keys().key(epochs_[index]), source_.forest().expected(slots_[index]),
                       &bytes[offset], page.data()))
        posix::fail("a page did not open");
      engine.seal(channel_key_, {index, 1}, page.data(), &bytes[offset]);
    }
    posix::send_all(sending_.get(), bytes, in_a_minute());
  });
}

void Baseline::receive(Kind kind, handoff::Region& region) {
  secure::CpuEngine& engine = secure::require_cpu_engine();
  alignas(page_bytes) std::array<u8, page_bytes> page{};
  const secure::PageKey& key = region.pager().keys().key(region.pager().keys().acquire_for_sealing());
  std::vector<dilos::Slot> slots(slots_.size());
  std::iota(slots.begin(), slots.end(), 1);
  region.mover().write(slots, [&](size_t index, std::span<u8> bytes) {
    posix::receive_exactly(receiving_.get(), bytes, in_a_minute());
    for (size_t offset = 0; kind == Kind::channel && offset < bytes.size(); offset += sealed_bytes, ++index) {
      const std::optional<secure::Tweak> tweak = region.forest().advance(slots[index], 0);
      if (!tweak || !engine.open(channel_key_, {index, 1}, &bytes[offset], page.data()))
        posix::fail("a page did not open");
      engine.seal(key, *tweak, page.data(), &bytes[offset]);
    }
  });
}

}  // namespace farseal::bench
