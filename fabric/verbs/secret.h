// Places for keys on their way to the NIC.
#pragma once

#include <array>
#include <new>

#include "base/posix/mapping.h"

namespace farseal::verbs {

// A value that starts as zeros, stays out of swap, dumps and children, and is wiped.
template <typename Value>
class Secret {
 public:
  Secret() = default;
  Secret(const Secret&) = delete;
  Secret& operator=(const Secret&) = delete;
  ~Secret() {
    if (getpid() == owner_) wipe(value_, sizeof(Value));  // a child does not have the mapping
  }

  Value& operator*() const { return *value_; }
  Value* operator->() const { return value_; }

 private:
  posix::Mapping memory_ = posix::Mapping::secret(sizeof(Value));
  Value* value_ = new (memory_.data()) Value{};
  pid_t owner_ = getpid();
};

// For after a library call that copied a key into its own frames, as libmlx5 does to build its command.
[[gnu::noinline]] inline void wipe_stack() {
  std::array<u8, 8 * kib> below;
  wipe(below.data(), below.size());
}

}  // namespace farseal::verbs
