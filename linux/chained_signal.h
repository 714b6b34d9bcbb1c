// A signal that Farseal handles, while the program keeps the handler that it believes it has installed.
#pragma once

#include <atomic>
#include <csignal>

namespace farseal::linux_host {

class ChainedSignal {
 public:
  using Handler = void (*)(int, siginfo_t*, void*);

  constexpr explicit ChainedSignal(int number) : number_(number) {}

  // Only the first call does anything. The handler may switch to another unithread, so the signal is not
  // blocked while it runs and it uses no alternate stack.
  void take(Handler handler);
  // Does what the program asked for, with a signal that was not meant for us.
  void pass_on(siginfo_t* info, void* context);

  // sigaction() for the program. False if this is not the signal, or it is not taken.
  bool stand_in(int number, const struct sigaction* action, struct sigaction* previous);

 private:
  int number_;
  std::atomic<bool> taken_{false};
  struct sigaction programs_ {};
};

inline constinit ChainedSignal fault_signal{SIGBUS};
inline constinit ChainedSignal preempt_signal{SIGURG};

}  // namespace farseal::linux_host
