// One address space's line of random keys. Only the newest epoch seals; an older one opens its pages until
// the last of them is gone, and is then wiped.
#pragma once

#include <array>

#include "base/spin_lock.h"
#include "crypto/page_key.h"
#include "secure_path/control_queue.h"
#include "secure_path/crypto.h"

namespace farseal::secure {

// Also the key's number in the RNIC. It is reused once its key is wiped.
using Epoch = u16;

class KeyRing {
 public:
  // With an offloaded route, the RNIC must pass its known-answer test before it is given a key.
  KeyRing(Platform& platform, ControlQueue& rnic, Route route, u64 seals_per_epoch,
          Cipher cipher = Cipher::xts_crc64);

  // Returns the epoch under which to seal one page, which then holds it until release().
  Epoch acquire_for_sealing();
  void retain(Epoch epoch, u64 pages = 1);  // for more references to sealed pages
  void release(Epoch epoch);

  // Gives an open-only epoch for another node's key, which the caller then retains. Nothing if it is no key,
  // or would leave no room for a new one of ours.
  std::optional<Epoch> take_foreign(std::span<const u8> raw, Cipher cipher);
  // Gives the link an epoch's key for as long as it lasts, so that the link can check pages that it never
  // wrote.
  void share_with_link(Epoch epoch);
  // Makes the current key open-only.
  void start_epoch();
  // For the end of the address space, once nothing can be sealing. Takes no lock.
  void wipe_all();

  const PageKey& key(Epoch epoch) const { return keys_[epoch]; }
  size_t live_epochs() const;

 private:
  using Keys = std::array<PageKey, fabric::max_keys>;

  void replace_newest();
  void retire_if_unused(Epoch epoch);

  Platform& platform_;
  ControlQueue& rnic_;
  Route route_;
  Cipher cipher_;
  u64 seals_per_epoch_;
  Keys& keys_;

  SpinLock lock_;
  std::array<u64, fabric::max_keys> pages_{};
  std::array<bool, fabric::max_keys> is_shared_{};
  Epoch newest_ = 0;
  u64 seals_left_ = 0;
};

}  // namespace farseal::secure
