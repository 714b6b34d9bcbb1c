// Where `farseal top` reads a job's figures: a Unix socket in the abstract namespace, named after the
// command's process id. It sends one JSON object to root or to our own user, and closes.
#pragma once

#include <thread>

#include "base/posix/descriptor.h"
#include "launch/shared_block.h"

namespace farseal::run {

class StatusSocket {
 public:
  struct Sources {
    pid_t command;
    pid_t program;
    const launch::SharedBlock& block;
    const Counter& processes;
  };

  explicit StatusSocket(const Sources& sources);
  ~StatusSocket();

 private:
  void serve() const;
  std::string report() const;

  Sources sources_;
  posix::Descriptor listener_;
  std::thread thread_;
};

}  // namespace farseal::run
