// The thread that tells the truth about a job's memory: it keeps the outside_ counters, and says once if they
// outgrow the cap.
#pragma once

#include <thread>

#include "dilos/counters.h"
#include "linux/run/errands.h"
#include "linux/run/job_host.h"
#include "linux/run/outside_memory.h"

namespace farseal::run {

class MemoryCensus {
 public:
  MemoryCensus(Errands& errands, JobHost& host, dilos::Counters& counters);
  // Closes the errands.
  ~MemoryCensus();

 private:
  void run();
  bool count(OutsideMemory& memory);
  void publish(OutsideBytes bytes);

  Errands& errands_;
  JobHost& host_;
  dilos::Counters& counters_;
  bool has_warned_ = false;
  posix::Flag closing_;
  std::thread thread_;
};

}  // namespace farseal::run
