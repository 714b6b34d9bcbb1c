// Threads that hand work to each other gain only from cores that nobody else is using. This estimates how
// much of our cores the rest of the machine leaves to the job.
#pragma once

#include <sched.h>

#include "linux/run/job_host.h"

namespace farseal::run {

class SpareCores {
 public:
  explicit SpareCores(const cpu_set_t& ours) : ours_(ours) {}

  // To be called each time that the job is seen to have evicted. What others do while it rests is not
  // counted.
  void review(JobHost& job, u64 now_ns);
  // Whether more than one core has lately been idle or the job's. Until that is known, it is taken to be so.
  bool has_second() const { return has_second_; }

 private:
  std::optional<u64> idle_ns() const;

  cpu_set_t ours_;
  bool has_second_ = true;
  u64 reviewed_ns_ = 0;
  u64 read_ns_ = 0;
  u64 idle_ns_ = 0;
  std::unordered_map<pid_t, u64> used_ns_;  // by each process
};

}  // namespace farseal::run
