// One loaded copy of the tc programs, with its tables. Failures are exceptions.
#pragma once

#include <cstdint>
#include <ctime>
#include <memory>
#include <set>
#include <span>

#include "extensions/gateway/formats.h"
#include "extensions/gateway/sm4.h"

struct bpf_object;

namespace farseal::gateway {

struct DirectionKey {
  Block key;
  __be32 check;
};

// What the control plane derives from one key in the configuration file.
struct DerivedKeys {
  Block session_id;
  struct Directions {
    DirectionKey send;
    DirectionKey receive;
  } ctr, gcm;
};

// Descriptors of the maps that a new data plane takes over from the attached one, or -1 for none.
struct SharedMaps {
  int counters = -1;
  int sessions = -1;
};

class DataPlane {
 public:
  // Loads `object_file` with empty tables of these sizes, and checks it against known answers.
  DataPlane(const char* object_file, const Settings& settings, uint32_t keys, uint32_t networks,
            SharedMaps earlier);

  void add_network(const Network& network, KeyId sending_key);
  // Continues the key's session, or starts one. `is_new` promises that no earlier session at this site can
  // have delivered a packet under the key.
  void add_key(KeyId id, const KeyUse& use, const DerivedKeys& derived, bool is_new);
  // Call only after this data plane is attached, since the earlier one needs its sessions until then.
  void remove_unused_sessions() const;

  // Applies SM4-CTR to `text` by running the loaded eBPF program. Only the counter block's last 32 bits count
  // up. Returns the GCM tag, with the counter block's first 12 bytes as the nonce.
  Block apply_cipher(const Block& key, const Block& counter_block, std::span<const uint8_t> associated,
                     std::span<uint8_t> text) const;

  int program(const char* name) const;

 private:
  void check_sm4() const;
  void check_gcm() const;
  int table(const char* name) const;
  Salt join_session(const Block& id, bool is_new);
  void insert(const char* map, const void* key, const void* value);

  std::unique_ptr<bpf_object, void (*)(bpf_object*)> object_;
  std::set<Block> session_ids_;
};

uint64_t clock_ns(clockid_t clock);

// Sends libbpf's messages to standard error if FARSEAL_BPF_LOG is set, and otherwise nowhere.
void direct_libbpf_log();

}  // namespace farseal::gateway
