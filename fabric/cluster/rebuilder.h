// The thread that looks after copies. It has the doubted ones checked and those that are behind caught up,
// replaces those that are lost, beyond repair or on a node that is slow or draining, and slowly scrubs the
// rest.
#pragma once

#include "fabric/cluster/checker.h"

namespace farseal::fabric {

class Rebuilder {
 public:
  Rebuilder(SharedState& shared, Roster& roster, bool scrubs);
  ~Rebuilder();  // once `stopping` is raised

 private:
  struct Needs {
    bool copy = false;
    CopySet catch_ups = 0;
    CopySet checks = 0;
    bool is_unprotected = false;
  };

  void run();
  // True if any node had asked for that.
  bool doubt_the_distrusted();
  // Returns the number of extents that are not fully protected.
  u64 survey();
  // Drops the copies that are of no more use.
  Needs prune(Extent& extent);
  void restore(Extent& extent);
  std::optional<u8> choose_target(Extent& extent);
  void scrub_next();
  void report(u64 unprotected);

  SharedState& shared_;
  Roster& roster_;
  Checker checker_{shared_, roster_};
  u64 scrub_index_ = 0;
  u64 scrub_due_ns_ = 0;
  u64 unprotected_since_ns_ = 0;
  bool warned_ = false;
  bool found_no_target_ = false;  // in this pass
  std::thread thread_;
};

}  // namespace farseal::fabric
