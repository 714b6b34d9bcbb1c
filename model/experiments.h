// What can be measured on a modelled node. Every result is a count or a number of virtual nanoseconds.
#pragma once

#include "model/applications.h"

namespace farseal::model {

// What a node has done over some time.
struct Usage {
  u64 elapsed_ns = 0;
  u64 fetches = 0;
  u64 worked_ns = 0;   // by all workers, without their waits
  u64 reading_ns = 0;  // by the line
  u64 evictions = 0;

  static Usage so_far(Node& node);
  Usage operator-(const Usage& earlier) const;
};

struct LoadResult {
  u64 requests = 0;
  Usage usage;
  std::vector<u64> latencies_ns;  // sorted, from the scheduled arrival to the reply's leaving the NIC
};

// Poisson arrivals with that mean gap, in picoseconds. A gap of 0 finds the peak. A further tenth of the
// requests, or more, come before those that are counted, and as many after.
LoadResult offer_load(Node& node, const Workload& workload, u64 seed, u64 gap_ps, u64 requests);

// As `farseal bench path` does: that many unithreads read uniformly random pages, with no clients.
Usage read_pages(Node& node, u64 seed, size_t unithreads, u64 reads);

// Figure 4: the time of one READ or WRITE on an idle link. It does not vary.
u64 transfer_ns(Node& node, bool writing);

}  // namespace farseal::model
