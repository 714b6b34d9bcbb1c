// Passes on the signals that the front gets and the program does not.
//
// A signal does not say whether it was sent to one process or to its group. So a witness, a child that nobody
// has reason to name, stands in the same group: what it gets too, the program has got by itself.
#pragma once

#include <sys/signalfd.h>

#include <array>
#include <vector>

#include "base/posix/descriptor.h"

namespace farseal::run {

class SignalRelay {
 public:
  // Blocks every signal, and forks the witness. Throws.
  SignalRelay(pid_t supervisor, pid_t program);
  ~SignalRelay();
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;

  // relay() is due when either is readable.
  std::array<int, 2> descriptors() const { return {signals_.get(), witness_link_.get()}; }
  void relay();

 private:
  using Signals = std::vector<signalfd_siginfo>;

  void collect(Signals& ours, Signals& witnessed);
  void ask_witness(Signals& witnessed);
  bool is_for_program(const signalfd_siginfo& received) const;
  void pass_on(const signalfd_siginfo& received) const;

  pid_t supervisor_;
  pid_t program_;
  pid_t witness_ = 0;
  posix::Descriptor program_handle_;
  posix::Descriptor signals_;
  posix::Descriptor witness_link_;
};

}  // namespace farseal::run
