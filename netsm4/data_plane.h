// One loaded copy of the tc programs, with its tables. Failures are exceptions.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "netsm4/formats.h"
#include "netsm4/sm4.h"

struct bpf_object;

namespace farseal::netsm4 {

struct DirectionKey {
  Block key;
  __be32 check;
};

class DataPlane {
 public:
  // Loads `object_file` with empty tables of these sizes, and checks it against a known answer. It goes on
  // counting in the map `earlier_counters`, unless that is -1.
  DataPlane(const char* object_file, const Settings& settings, uint32_t keys, uint32_t networks,
            int earlier_counters);

  void add_network(const Network& network, KeyId sending_key);
  // Draws a new salt, since this copy numbers its packets from zero.
  void add_key(KeyId id, const KeyUse& use, const DirectionKey& send, const DirectionKey& receive);

  // SM4-CTR by the loaded program. Only the counter block's last 32 bits count up.
  void apply_keystream(const Block& key, const Block& counter_block, std::span<uint8_t> text) const;

  int program(const char* name) const;

 private:
  void check_known_answer() const;
  void insert(const char* map, const void* key, const void* value);

  std::unique_ptr<bpf_object, void (*)(bpf_object*)> object_;
};

// Sends libbpf's messages to standard error if FARSEAL_BPF_LOG is set, and otherwise nowhere.
void direct_libbpf_log();

}  // namespace farseal::netsm4
