// Tells the user what becomes of the memory nodes, without flooding the log. It is for the keeper's thread.
#pragma once

#include "fabric/cluster/roster.h"

namespace farseal::fabric {

class Reporter {
 public:
  Reporter(SharedState& shared, const Roster& roster) : shared_(shared), roster_(roster) {}

  void report();

 private:
  // Lets the first message out at once, and later ones at doubling intervals.
  class Throttle {
   public:
    bool allows(u64 now_ns);

   private:
    u64 last_ns_ = 0;
    u64 gap_ns_ = 0;
  };

  // What the user has been told of one node.
  struct Told {
    u64 bad_pages = 0;
    bool is_slow = false;
    bool is_distant = false;
    bool is_awaited = false;
    Throttle of_bad_pages;
    Throttle of_slowness;
    Throttle of_distance;
    Throttle of_waits;
  };

  void report_speed(const Member& member, Told& told);
  void report_wait(const Member& member, Told& told);

  SharedState& shared_;
  const Roster& roster_;
  std::array<Told, max_nodes> told_{};
  bool told_of_digests_ = false;
  bool told_of_room_ = false;
  Throttle of_room_;
  u64 ruined_pages_ = 0;
  Throttle of_ruins_;
};

}  // namespace farseal::fabric
