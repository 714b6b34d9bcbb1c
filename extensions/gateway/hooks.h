// The gateway's tc filters. They keep the programs and the tables alive, so no process has to keep running.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/posix/descriptor.h"
#include "extensions/gateway/data_plane.h"

namespace farseal::gateway {

// Replaces each filter atomically, so that no packet passes unfiltered. The interfaces must already have
// their clsact qdiscs.
void attach(const DataPlane& plane, const Settings& settings);
// Returns whether there was anything to remove.
bool detach(uint32_t link);
// Returns whether the link has a gateway, of this release or any other.
bool has_gateway(uint32_t link);

// The tables of the gateway on a link.
class Attached {
 public:
  // Null if the link has none, or has one of another release, whose tables are laid out differently.
  static std::unique_ptr<Attached> find(uint32_t link);

  const Settings& settings() const { return settings_; }
  SharedMaps shared_maps() const { return {counters_.get(), sessions_.get()}; }
  Counters counters() const;
  std::vector<std::pair<KeyId, KeyUse>> key_uses() const;

 private:
  Settings settings_{};
  posix::Descriptor counters_;
  posix::Descriptor sessions_;
  posix::Descriptor key_uses_;
};

}  // namespace farseal::gateway
