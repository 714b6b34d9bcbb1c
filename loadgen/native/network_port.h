#pragma once

#include "fabric/packets/packet_port.h"

namespace farseal::loadgen {

// The load loop's port on a network. Call collect(), advance the loop, and call flush(). They throw if the
// port fails.
class NetworkPort : public fabric::PacketPort {
 public:
  static constexpr size_t batch_size = 64;

  virtual ~NetworkPort() = default;

  virtual void collect() = 0;
  virtual void flush() = 0;
  virtual void finish() {}
  virtual bool has_unsent() const = 0;
  // How often it has turned out that nothing is at the address.
  virtual u64 refusals() const = 0;
  // It is readable when there is something to collect.
  virtual int descriptor() const = 0;
};

}  // namespace farseal::loadgen
