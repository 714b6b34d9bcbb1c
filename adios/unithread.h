#pragma once

#include "dilos/recent_misses.h"
#include "dilos/side_table.h"

namespace farseal::adios {

// Something that a unithread waits for. The scheduler asks on its own stack, first right after the switch.
class Condition {
 public:
  virtual bool holds() = 0;

 protected:
  ~Condition() = default;
};

// A stack and a place in a queue. Hosts derive from it to add what else a thread is to them.
struct Unithread {
  void* saved_stack = nullptr;
  Unithread* next = nullptr;
  Condition* awaited = nullptr;
  const dilos::PageEntry* awaited_page = nullptr;  // while it is locked, there is no need to ask `awaited`
  dilos::RecentMisses recent_misses;
  bool lost_its_page = false;  // so its last miss was a repeat
  bool finished = false;
};

}  // namespace farseal::adios
