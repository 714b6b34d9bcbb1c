// Tells the user which nodes a program is doing without, and when they come. It is for the keeper's thread.
#pragma once

#include "fabric/cluster/roster.h"

namespace farseal::fabric {

class Attendance {
 public:
  Attendance(SharedState& shared, const Roster& roster) : shared_(shared), roster_(roster) {}

  // Names every node that has not joined, even if its first try is not over. `pool` may be null.
  void start(const pool::Following* pool);
  void report();

  // Whether each node at the start was reached through a NIC that does the cryptography. Pagers build their
  // queues for the answer, so it never changes. The CPU seals for a later node that has no such NIC.
  bool offloads_in_hardware() const { return offloads_; }

 private:
  // What the user has been told of one node.
  struct Told {
    Text name;
    bool is_absent = false;
    bool is_refusing = false;
    bool has_joined = false;
  };

  void report_absence(const Member& member, Told& told);
  void report_arrival(const Member& member, Told& told);

  SharedState& shared_;
  const Roster& roster_;
  const pool::Following* unheard_pool_ = nullptr;
  bool has_started_ = false;
  bool offloads_ = true;
  std::array<Told, max_nodes> told_{};
};

}  // namespace farseal::fabric
