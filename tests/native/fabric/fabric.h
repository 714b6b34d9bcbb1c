// A link of any kind, with all that lies behind it.
#pragma once

#include <gtest/gtest.h>

#include "fabric/cluster/cluster.h"
#include "fabric/rnic/driver.h"
#include "fabric/rnic/forwarder.h"
#include "fabric/rnic/mapped_link.h"
#include "fabric/rnic/requester.h"
#include "memnode/daemon.h"

namespace farseal::test {

struct FabricKind {
  const char* name;
  std::string listen;  // empty for shm://
  bool through_rnic = false;
  u64 nodes = 1;
  u64 replicas = 1;
  bool offloads_in_hardware = false;
  void (*prepare)() = nullptr;
};

inline std::ostream& operator<<(std::ostream& stream, const FabricKind& kind) { return stream << kind.name; }

class Conformance : public testing::TestWithParam<FabricKind>, public rnic::Waker {
 protected:
  static constexpr u64 slots = 1024;
  static constexpr u64 node_bytes = slots * secure::sealed_bytes;

  void SetUp() override;
  void wake_engine() override {}

  fabric::Completion wait(fabric::QueuePair& queue);
  // Posts one chain, and returns the status of its last request.
  fabric::Status run(fabric::QueuePair& queue, const std::vector<fabric::WorkRequest>& chain);
  fabric::QueuePair& open(size_t depth = 16) { return *link->create_queue_pair(depth); }
  std::span<u8> randomize(u64 offset, size_t bytes);
  void load_key(fabric::QueuePair& queue, u32 number, secure::PageKey& key, secure::Cipher cipher);

  posix::Mapping local = posix::Mapping::anonymous(2 * mib);
  std::vector<u8> pool = std::vector<u8>(node_bytes);
  fabric::NodeCounters counters;
  std::deque<memnode::Daemon> daemons;
  std::optional<fabric::Cluster> cluster;
  std::optional<fabric::MappedLink> mapped;
  std::unique_ptr<rnic::DeviceMemory> device = std::make_unique<rnic::DeviceMemory>();
  std::unique_ptr<rnic::RingServer> requester;
  rnic::Driver driver{*device, *this};
  fabric::Link* link = nullptr;
  u64 seed = 1;
};

}  // namespace farseal::test
