#include "disk/swap_guard.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <array>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"
#include "base/posix/log.h"
#include "base/posix/swap_path.h"
#include "base/posix/threads.h"

namespace farseal::disk {
namespace {

constexpr std::array stop_signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

std::atomic<u32> caught_signal{0};

// The kernel holds a swap device exclusively. If we get it instead, we keep it, so that no swapon can follow.
bool may_stop(const std::string& device) {
  return open(device.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC) >= 0 || errno == ENOENT || errno == ENXIO;
}

// This is not done in the handler, since opening the device can wait for the thread that took the signal.
void answer_signals(const std::string& device, const struct sigaction& stop) {
  for (;;) {
    posix::futex_wait(caught_signal, 0);
    const int number = static_cast<int>(caught_signal.exchange(0));
    if (number == 0) continue;
    if (may_stop(device)) break;
    posix::log("SIG", sigabbrev_np(number),
               " does not stop the swap server while the kernel swaps to it; use `farseal swap off`");
  }
  sigaction(SIGTERM, &stop, nullptr);
  kill(getpid(), SIGTERM);
}

void refuse_signals(const std::string& device) {
  struct sigaction stop {};
  sigaction(SIGTERM, nullptr, &stop);
  struct sigaction action {};
  action.sa_handler = [](int number) {
    caught_signal = static_cast<u32>(number);
    posix::futex_wake(caught_signal);
  };
  action.sa_flags = SA_RESTART;
  for (const int number : stop_signals) sigaction(number, &action, nullptr);
  // Other daemons reload on these, and the default is to die.
  for (const int number : {SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
  posix::start_quiet_thread("farseal-guard", [device, stop] { answer_signals(device, stop); }).detach();
}

// Hibernation would freeze this process and then wait for it. Linux refuses to hibernate while a file of
// secret memory is open. Before Linux 6.5 such files are off by default, and then this does nothing.
void prevent_hibernation() { syscall(SYS_memfd_secret, O_CLOEXEC); }

// A pipe or a file could block, waiting for a reader that has been swapped out. The kernel's log cannot.
void log_to_kernel() {
  const posix::Descriptor log(posix::checked(open("/dev/kmsg", O_WRONLY | O_CLOEXEC), "open /dev/kmsg"));
  posix::checked(dup2(log.get(), STDERR_FILENO), "log to /dev/kmsg");
}

}  // namespace

void prepare_for_swap() { posix::limit_stacks_and_heap(); }

void guard_swap(const std::string& device) {
  posix::join_swap_path();
  refuse_signals(device);
  prevent_hibernation();
  log_to_kernel();
}

}  // namespace farseal::disk
