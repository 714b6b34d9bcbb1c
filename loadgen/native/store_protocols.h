#pragma once

#include "loadgen/native/store.h"

namespace farseal::loadgen {

// RESP2. A scan reads a range of a sorted set of the keys, and then their values.
class Redis final : public Store {
 public:
  using Store::Store;
  std::unique_ptr<Conversation> converse() override;
};

// The text protocol.
class Memcached final : public Store {
 public:
  using Store::Store;
  std::unique_ptr<Conversation> converse() override;
};

}  // namespace farseal::loadgen
