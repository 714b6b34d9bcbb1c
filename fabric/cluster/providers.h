// The transports, and the keys that offloaded transfers use over any of them.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "crypto/cpu_engine.h"
#include "fabric/channel.h"
#include "fabric/cluster/contents.h"
#include "fabric/node_counters.h"
#include "fabric/rnic/key_table.h"

namespace farseal::fabric {

class Providers {
 public:
  // Unless it `takes_keys`, no transfer may have a key, and nothing here needs a cipher.
  Providers(Transport::Settings settings, NodeCounters& counters, bool takes_keys);

  bool takes_keys() const { return keys_.has_value(); }

  // Makes it at the first call. Throws.
  Transport& transport_for(wire::Fabric fabric);
  // The channel takes any key: what its NIC cannot seal, the thread that drives it does. Throws.
  std::unique_ptr<Channel> connect(wire::Fabric fabric, const Dial& dial);

  // Replaces a key, or with no bytes drops it. False if it is no key, or a NIC refused it.
  bool change_key(u32 number, std::span<const u8> raw, secure::Cipher cipher);
  const secure::PageKey& key(u32 number) const { return keys_->table[number]; }
  Seal seal_of(u32 key_number, secure::Tweak tweak) const {
    return {tweak, key_number, key_serials_[key_number]};
  }
  // False also once the key has been dropped, since nobody needs its pages then.
  bool fails_to_open(const Seal& seal, const u8* sealed);
  const Digester& digester() const { return digester_; }
  std::span<u8> local_memory() const { return settings_.local_memory; }
  // Calls `action` unless an RDMA device may have pinned the local memory, and lets none do so meanwhile.
  bool unless_pinned(const std::function<void()>& action) {
    const std::lock_guard lock(mutex_);
    if (transports_.contains(wire::Fabric::rdma)) return false;
    action();
    return true;
  }

 private:
  struct Keys {
    explicit Keys(secure::CpuEngine& engine) : cipher(engine), table(engine) {}

    secure::CpuEngine& cipher;
    KeyTable table;
    posix::Mapping opened = posix::Mapping::secret(page_bytes);
  };

  Transport::Settings settings_;
  NodeCounters& counters_;
  std::optional<Keys> keys_;  // before the transports, which refer to them
  std::array<std::atomic<u32>, max_keys> key_serials_{};
  Digester digester_;
  std::mutex mutex_;
  std::map<wire::Fabric, std::unique_ptr<Transport>> transports_;
};

}  // namespace farseal::fabric
