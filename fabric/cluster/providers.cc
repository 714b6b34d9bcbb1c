#include "fabric/cluster/providers.h"

#include "base/posix/error.h"
#include "crypto/gcrypt/engine.h"

namespace farseal::fabric {
namespace {

// Offload in software, around a channel that moves only bytes.
class SealingChannel final : public Channel {
 public:
  SealingChannel(std::unique_ptr<Channel> inner, secure::CpuEngine& cipher, const Digester& digester,
                 Counter& nic_sealed_pages)
      : cipher_(cipher), digester_(digester), nic_sealed_pages_(nic_sealed_pages), inner_(std::move(inner)) {}

  bool offloads(secure::Cipher cipher) const override { return inner_->offloads(cipher); }
  bool likes_batches() const override { return inner_->likes_batches(); }
  void flush() override { inner_->flush(); }
  int descriptor() const override { return inner_->descriptor(); }
  const char* fault() const override { return inner_->fault(); }
  void abandon() override { inner_->abandon(); }

  void start(const Transfer& transfer) override {
    if (started_ == finished_) started_ = finished_ = 0;  // so that light use stays in the cache
    const size_t index = started_++ % depth;
    const bool ours = transfer.key != nullptr && !offloads(transfer.key->cipher());
    to_open_[index].reset();
    digests_[index] = 0;
    if (!ours) {
      if (transfer.key != nullptr) nic_sealed_pages_.add();
      return inner_->start(transfer);
    }
    u8* room = inner_->room_for_next();
    u8* sealed = sealed_[index] = room != nullptr ? room : staging_.data() + index * secure::staging_bytes;
    if (transfer.reading) {
      to_open_[index] = transfer;
    } else {
      cipher_.seal(*transfer.key, transfer.tweak, transfer.local, sealed);
      digests_[index] = digester_({sealed, secure::sealed_bytes});
    }
    inner_->start({transfer.id, transfer.reading, sealed, transfer.length, transfer.remote});
  }

  std::optional<Done> poll() override {
    std::optional<Done> done = inner_->poll();
    if (!done) return done;
    const size_t index = finished_++ % depth;
    if (const std::optional<Transfer>& read = to_open_[index])
      done->intact = cipher_.open(*read->key, read->tweak, sealed_[index], read->local);
    done->digest = digests_[index];
    return done;
  }

 private:
  secure::CpuEngine& cipher_;
  const Digester& digester_;
  Counter& nic_sealed_pages_;
  posix::Mapping staging_ = posix::Mapping::anonymous(depth * secure::staging_bytes);
  std::array<std::optional<Transfer>, depth> to_open_;
  std::array<u8*, depth> sealed_{};
  std::array<u64, depth> digests_{};
  u64 started_ = 0;
  u64 finished_ = 0;
  std::unique_ptr<Channel> inner_;
};

}  // namespace

Providers::Providers(Transport::Settings settings, NodeCounters& counters, bool takes_keys)
    : settings_(std::move(settings)), counters_(counters) {
  if (takes_keys) keys_.emplace(secure::require_cpu_engine());
}

Transport& Providers::transport_for(wire::Fabric fabric) {
  const std::lock_guard lock(mutex_);
  if (const auto found = transports_.find(fabric); found != transports_.end()) return *found->second;
  std::unique_ptr<Transport> transport = make_transport(fabric, settings_);
  for (u32 number = 0; takes_keys() && number < max_keys; ++number) {
    if (key(number).loaded()) transport->load_key(number, key(number));
  }
  return *(transports_[fabric] = std::move(transport));
}

std::unique_ptr<Channel> Providers::connect(wire::Fabric fabric, const Dial& dial) {
  std::unique_ptr<Channel> channel = transport_for(fabric).connect(dial);
  if (!takes_keys()) return channel;
  return std::make_unique<SealingChannel>(std::move(channel), keys_->cipher, digester_,
                                          counters_.nic_sealed_pages);
}

bool Providers::fails_to_open(const Seal& seal, const u8* sealed) {
  const std::lock_guard lock(mutex_);
  const secure::PageKey& key = keys_->table[seal.key_number];
  if (key_serials_[seal.key_number] != seal.key_serial || !key.loaded()) return false;
  const bool opens = keys_->cipher.open(key, seal.tweak, sealed, keys_->opened.data());
  wipe(keys_->opened.data(), keys_->opened.size());
  return !opens;
}

bool Providers::change_key(u32 number, std::span<const u8> raw, secure::Cipher cipher) {
  const std::lock_guard lock(mutex_);
  secure::PageKey& key = keys_->table[number];
  return posix::or_error(false, [&] {
    for (const auto& [fabric, transport] : transports_) {
      if (key.loaded()) transport->drop_key(number);
    }
    ++key_serials_[number];
    key.wipe();
    keys_->cipher.forget_keys();
    if (raw.empty()) return true;
    if (!key.load(raw, cipher)) posix::fail("that is not a key");
    for (const auto& [fabric, transport] : transports_) transport->load_key(number, key);
    return true;
  });
}

}  // namespace farseal::fabric
