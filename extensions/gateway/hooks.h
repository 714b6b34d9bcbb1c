// The gateway's tc filters. They hold the programs and the tables, so no process has to stay.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/posix/descriptor.h"
#include "extensions/gateway/data_plane.h"

namespace farseal::gateway {

// Each filter takes the place of the last in one step, so no packet finds none. The interfaces already have
// their clsact qdiscs.
void attach(const DataPlane& plane, const Settings& settings);
// Returns whether there was anything to remove.
bool detach(uint32_t link);
// Of any release.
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
