// Starting the program, traced and filtered, with all else as the shell left it.
#pragma once

#include <csignal>
#include <vector>

#include "linux/run/kernel.h"

namespace farseal::run {

std::vector<int> inherited_descriptors();
// So that a pipe ends when the program closes it. Standard error stays, for our messages.
void let_go_of(const std::vector<int>& inherited);

class Program {
 public:
  // Forks a traced child that waits for start(). Throws.
  Program(char** argv, const Kernel& kernel, const std::vector<int>& inherited, bool ignores_children);

  pid_t pid() const { return pid_; }
  void start();

 private:
  pid_t pid_ = 0;
  posix::Descriptor gate_;
};

}  // namespace farseal::run
