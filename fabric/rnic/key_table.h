// The keys that offloaded transfers name by number. They stay out of swap and dumps, and are wiped.
#pragma once

#include <memory>

#include "base/posix/mapping.h"
#include "crypto/cpu_engine.h"
#include "crypto/page_key.h"
#include "fabric/queue_pair.h"

namespace farseal::fabric {

class KeyTable {
 public:
  // `cipher` is the engine that uses the keys. It may keep copies of them, which the destructor also wipes.
  explicit KeyTable(secure::CpuEngine& cipher) : cipher_(cipher) {
    std::uninitialized_default_construct(keys_.begin(), keys_.end());
  }
  ~KeyTable() {
    for (secure::PageKey& key : keys_) key.wipe();
    cipher_.forget_keys();
  }

  secure::PageKey& operator[](u32 number) const { return keys_[number]; }

 private:
  secure::CpuEngine& cipher_;
  posix::Mapping memory_ = posix::Mapping::secret(max_keys * sizeof(secure::PageKey));
  std::span<secure::PageKey> keys_{reinterpret_cast<secure::PageKey*>(memory_.data()), max_keys};
};

}  // namespace farseal::fabric
