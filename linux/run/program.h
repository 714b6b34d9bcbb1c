// Starting the program, traced and filtered, with all else as the shell left it.
#pragma once

#include <csignal>
#include <optional>
#include <vector>

#include "linux/run/caller.h"
#include "linux/run/kernel.h"

namespace farseal::run {

std::vector<int> inherited_descriptors();
// So that a pipe ends when the program closes it. Standard error stays, for our messages.
void let_go_of(const std::vector<int>& inherited);

// What the program inherits from whoever started the command.
class Caller {
 public:
  // Reads and closes the launcher's record. With no launcher, it is what this process inherited. Throws.
  static Caller recall();
  void restore();

 private:
  std::optional<CallerRecord> record_;
  std::vector<char> environment_;
  std::vector<char*> entries_;
  bool ignores_children_ = false;
};

class Program {
 public:
  // Forks a child that waits for start(). Throws.
  static Program as_child(char** argv, const Kernel& kernel, Caller caller, pid_t command);
  // Has this process wait for start() instead. Only a detached copy of it returns, which is killed if this
  // process ends before start(). Throws.
  static Program in_place(char** argv, const Kernel& kernel, Caller caller);

  pid_t pid() const { return pid_; }
  // Traces the program, and lets it execute.
  void start();

 private:
  Program(pid_t pid, posix::Descriptor gate) : pid_(pid), gate_(std::move(gate)) {}

  pid_t pid_;
  posix::Descriptor gate_;
};

}  // namespace farseal::run
