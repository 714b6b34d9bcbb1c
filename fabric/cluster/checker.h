// Reads copies and compares them with what was written, repairs the bad pages from other copies, and fills
// new copies with good ones. It is for the rebuilder's thread alone, which keeps the extent from being
// vacated.
#pragma once

#include "fabric/cluster/roster.h"

namespace farseal::fabric {

class Checker {
 public:
  static constexpr size_t port_index = 0;

  Checker(SharedState& shared, Roster& roster) : shared_(shared), roster_(roster) {}

  // The copy is trusted afterwards if all of it was read, and is good or has been made so. Writers are held
  // up only if some page seems bad, and the copy is doubted if that cannot be settled. Returns the number of
  // slots that were read.
  size_t check(Extent& extent, size_t place);
  // Makes a copy in one of that node's free rooms. All copies but a source that was good throughout are left
  // doubted, so that none is dropped before those that stay have been checked.
  bool add_copy(Extent& extent, u8 target);
  // Gives a copy that is behind the slots that it missed, and leaves it doubted.
  void catch_up(Extent& extent, size_t place);

  // For a thread that waits in a loop; input on the descriptor ends the pause. False if it is time to give
  // up.
  bool pause(u64 turns, u64 since_ns, int descriptor = -1) const;

 private:
  class WritersKeptOut;

  // What came of reading some slots from the copies. Their best bytes are in `merged_`.
  struct Findings {
    std::array<SlotSet, max_copies> read{};
    std::array<SlotSet, max_copies> bad{};
    SlotSet written;
    SlotSet lacking;          // no copy that was read is good
    bool is_final = true;     // no copy that was not read can be expected back
    bool has_source = false;  // some current copy answered
  };
  enum class Sources : u8 { every_copy, as_few_as_will_do };

  std::vector<Written> written_in(Extent& extent, const SlotSet& slots) const;
  bool is_good(const Written& written);
  // Reads the slots that have been written, and leaves in `slots` those that are bad.
  bool find_bad(Extent& extent, const Copy& copy, SlotSet& slots);
  Findings gather(Extent& extent, const SlotSet& slots, Sources sources);
  void doubt_until_checked(Extent& extent, size_t place);
  void blame(Extent& extent, const Copies& copies, const Findings& findings);
  bool mend(Extent& extent, size_t place, const SlotSet& slots);
  bool repair(Extent& extent, size_t place, const SlotSet& slots);
  bool move_slots(const Copy& copy, const SlotSet& slots, bool reading, bool waits_if_slow = false);

  SharedState& shared_;
  Roster& roster_;
  posix::Mapping fetched_ = posix::Mapping::anonymous(extent_bytes);
  posix::Mapping merged_ = posix::Mapping::anonymous(extent_bytes);
};

}  // namespace farseal::fabric
