// The process that the shell started stays in front as the program's stand-in. It passes signals on, stops
// and ends as the program does, and outlives the supervisor, so that it can report that one's death.
#pragma once

#include "base/posix/descriptor.h"

namespace farseal::run {

// The supervisor's hold on the front.
class Front {
 public:
  // Forks. Only the child, which is the supervisor, returns.
  static Front split_off(bool allows_orphans);
  // For a command that has become the program. There is nobody to report to.
  static Front none(pid_t program) { return {program, {}, true}; }

  pid_t pid() const { return pid_; }
  bool exists() const { return exists_; }
  int descriptor() const { return link_.get(); }
  // Returns once the front passes signals on.
  void introduce(pid_t program) const;
  void follow_job_control(bool is_stopped);
  // If other processes remain, the command ends without waiting for them. If orphans are not allowed, the
  // supervisor exits here instead, which kills those processes.
  void report_end(int status, bool others_remain);
  void report_finish() const;
  // Throws if it was killed before the program ended.
  void check_alive();

 private:
  Front(pid_t pid, posix::Descriptor link, bool allows_orphans)
      : pid_(pid), link_(std::move(link)), allows_orphans_(allows_orphans), exists_(link_.get() >= 0) {}

  pid_t pid_;
  posix::Descriptor link_;
  bool allows_orphans_;
  bool exists_;
  bool is_stopped_ = false;
  bool has_program_ended_ = false;
};

}  // namespace farseal::run
