#include "secure_path/key_ring.h"

#include <algorithm>

#include "base/locked_patiently.h"

namespace farseal::secure {

KeyRing::KeyRing(Platform& platform, ControlQueue& rnic, Route route, u64 seals_per_epoch, Cipher cipher)
    : platform_(platform),
      rnic_(rnic),
      route_(route),
      cipher_(cipher),
      seals_per_epoch_(seals_per_epoch),
      keys_(*new (platform.allocate_secret(sizeof(Keys))) Keys) {
  if (route.may_offload() && !rnic.passes_known_answer_test(cipher)) {
    platform.stop(Text("offload cannot work here: the RNIC failed its known-answer test"));
  }
  replace_newest();
}

Epoch KeyRing::acquire_for_sealing() {
  const LockedPatiently locked(lock_, platform_);
  if (seals_left_ == 0) replace_newest();
  --seals_left_;
  ++pages_[newest_];
  return newest_;
}

void KeyRing::retain(Epoch epoch, u64 pages) {
  const LockedPatiently locked(lock_, platform_);
  pages_[epoch] += pages;
}

std::optional<Epoch> KeyRing::take_foreign(std::span<const u8> raw, Cipher cipher) {
  const LockedPatiently locked(lock_, platform_);
  auto* key = std::find_if(keys_.begin(), keys_.end(), [](const PageKey& other) { return !other.loaded(); });
  if (live_epochs() + 2 > keys_.size() || !key->load(raw, cipher)) return std::nullopt;
  const auto epoch = static_cast<Epoch>(key - keys_.begin());
  if (route_.may_offload()) rnic_.load_key(epoch, key->raw(), cipher);
  return epoch;
}

void KeyRing::share_with_link(Epoch epoch) {
  const LockedPatiently locked(lock_, platform_);
  if (route_.may_offload() || std::exchange(is_shared_[epoch], true)) return;
  rnic_.load_key(epoch, keys_[epoch].raw(), keys_[epoch].cipher());
}

void KeyRing::release(Epoch epoch) {
  const LockedPatiently locked(lock_, platform_);
  --pages_[epoch];
  retire_if_unused(epoch);
}

void KeyRing::start_epoch() {
  const LockedPatiently locked(lock_, platform_);
  replace_newest();
}

void KeyRing::wipe_all() {
  for (PageKey& key : keys_) key.wipe();
}

size_t KeyRing::live_epochs() const {
  return std::count_if(keys_.begin(), keys_.end(), [](const PageKey& key) { return key.loaded(); });
}

void KeyRing::replace_newest() {
  auto* key = std::find_if(keys_.begin(), keys_.end(), [](const PageKey& other) { return !other.loaded(); });
  if (key == keys_.end()) {
    platform_.stop(
        Text("a new key is due, but pages are still sealed under all ", keys_.size(), " older ones"));
  }
  std::array<u8, xts128_key_bytes> raw{};
  platform_.fill_random(raw);
  const bool loaded = key->load(std::span(raw).first(default_key_bytes(cipher_)), cipher_);
  wipe(raw.data(), raw.size());
  if (!loaded) platform_.stop(Text("the random source is broken: it gave a key with two equal halves"));

  const Epoch previous = std::exchange(newest_, static_cast<Epoch>(key - keys_.begin()));
  seals_left_ = seals_per_epoch_;
  if (route_.may_offload()) rnic_.load_key(newest_, key->raw(), cipher_);
  retire_if_unused(previous);
}

void KeyRing::retire_if_unused(Epoch epoch) {
  if (epoch == newest_ || pages_[epoch] != 0) return;
  keys_[epoch].wipe();
  if (route_.cpu != nullptr) route_.cpu->forget_keys();
  if (route_.may_offload() || std::exchange(is_shared_[epoch], false)) rnic_.drop_key(epoch);
}

}  // namespace farseal::secure
