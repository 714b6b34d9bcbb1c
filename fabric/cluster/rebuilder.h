// Replaces the copies that are lost, doubted or on a draining node. It moves sealed bytes and needs no key.
#pragma once

#include "fabric/cluster/roster.h"

namespace farseal::fabric {

class Rebuilder {
 public:
  static constexpr size_t port_index = 0;

  Rebuilder(Commons& commons, Roster& roster);
  ~Rebuilder();  // once `stopping` is raised

 private:
  void run();
  void doubt_the_distrusted();
  // Returns the number of extents that lack a copy.
  u64 survey();
  // Drops the copies that are of no more use. True if the extent lacks one.
  bool prune(Extent& extent);
  // False if there is no source or no node with room.
  bool add_copy(Extent& extent);
  std::optional<Copy> choose_source(const Extent& extent) const;
  std::optional<u8> choose_target(Extent& extent);
  bool keep_writers_out(Extent& extent);
  bool copy_to(Extent& extent, u8 target);
  bool move_bytes(const Copy& copy, bool reading);
  bool pause(u64 turns, u64 since_ns) const;
  void report(u64 lacking);

  Commons& commons_;
  Roster& roster_;
  posix::Mapping buffer_ = posix::Mapping::anonymous(extent_bytes);
  std::array<bool, max_nodes> doubted_{};
  u64 lacking_since_ns_ = 0;
  bool warned_ = false;
  std::thread thread_;
};

}  // namespace farseal::fabric
