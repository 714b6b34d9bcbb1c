// A signal that Farseal handles, while the program keeps the handler that it believes it has installed.
#pragma once

#include <atomic>
#include <csignal>
#include <optional>

namespace farseal::linux_host {

class ChainedSignal {
 public:
  using Handler = void (*)(int, siginfo_t*, void*);

  constexpr explicit ChainedSignal(int number) : number_(number) {}

  // Only the first call does anything. The handler may switch to another unithread, so the signal is not
  // blocked while it runs. It must not switch on an alternate stack, which unithreads would share.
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

// The room left on the thread's alternate stack, if the handler that got this context runs there.
inline std::optional<size_t> room_on_alternate_stack(const void* context) {
  const stack_t& stack = static_cast<const ucontext_t*>(context)->uc_stack;
  const size_t room = reinterpret_cast<size_t>(context) - reinterpret_cast<size_t>(stack.ss_sp);
  return room < stack.ss_size ? std::optional(room) : std::nullopt;
}

inline constinit ChainedSignal fault_signal{SIGBUS};
inline constinit ChainedSignal preempt_signal{SIGURG};

}  // namespace farseal::linux_host
