#include "disk/swap_guard.h"

#include <fcntl.h>
#include <link.h>
#include <linux/nbd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"
#include "base/posix/log.h"
#include "base/posix/swap_path.h"
#include "base/posix/threads.h"

namespace farseal::disk {
namespace {

// nbdkit has 192 MiB of static buffers, for requests that the kernel never makes.
int spare_static_buffers(dl_phdr_info* program, size_t /*bytes*/, void* /*argument*/) {
  for (const Elf64_Phdr& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || segment.p_memsz - segment.p_filesz < mib) continue;
    const uintptr_t zeros = round_up(program->dlpi_addr + segment.p_vaddr + segment.p_filesz, page_bytes);
    posix::lock_when_touched({reinterpret_cast<u8*>(zeros), segment.p_memsz - segment.p_filesz - page_bytes});
  }
  return 1;  // the program comes first, and the rest are libraries
}

// Hibernation would freeze this process and then wait for it. Linux refuses to hibernate while a file of
// secret memory is open. Before Linux 6.5 such files are off by default, and then this does nothing.
void prevent_hibernation() { syscall(SYS_memfd_secret, O_CLOEXEC); }

// A pipe or a file could block, waiting for a reader that has been swapped out. The kernel's log cannot.
void log_to_kernel() {
  const posix::Descriptor log(posix::checked(open("/dev/kmsg", O_WRONLY | O_CLOEXEC), "open /dev/kmsg"));
  posix::checked(dup2(log.get(), STDERR_FILENO), "log to /dev/kmsg");
}

// The kernel holds a swap device exclusively. If we get it instead, we keep it, so no swapon can follow.
bool is_idle(const char* device) {
  return open(device, O_RDONLY | O_EXCL | O_CLOEXEC) >= 0 || errno == ENOENT || errno == ENXIO;
}

// The device has no timeout, which could cut off a server that is only waiting for a node. So the kernel
// would wait for ever for the requests that a killed server leaves unanswered. This process fails them.
[[noreturn]] void be_sentry(int server_lives, const char* device) {
  prctl(PR_SET_NAME, "farseal-sentry");
  dup2(server_lives, STDIN_FILENO);
  close_range(STDOUT_FILENO, ~0U, 0);
  mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT);
  posix::spare_from_oom_killer();
  for (char nothing = 0; read(STDIN_FILENO, &nothing, 1) != 0;) {
  }
  if (!is_idle(device)) {
    dup2(open("/dev/kmsg", O_WRONLY), STDERR_FILENO);
    posix::log("the swap server has died, and the pages in swap are lost; run `farseal swap off`");
    ioctl(open(device, O_RDONLY), NBD_CLEAR_SOCK);
  }
  _exit(0);
}

// It is forked before there is any key or thread.
void start_sentry(const char* device) {
  std::array<int, 2> ends{};
  posix::checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  const posix::Descriptor read_end(ends[0]);  // the other stays open for as long as this process lives
  const posix::SignalsBlocked for_the_sentry;
  if (posix::checked(fork(), "start the swap server's sentry") == 0) be_sentry(read_end.get(), device);
}

}  // namespace

void prepare_for_swap(const char* device) {
  start_sentry(device);
  posix::limit_stacks_and_heap();
  dl_iterate_phdr(spare_static_buffers, nullptr);
}

void guard_swap() {
  posix::join_swap_path();
  // Other daemons reload on these, and the default is to die.
  for (const int number : {SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
  prevent_hibernation();
  log_to_kernel();
}

void wait_for_allowed_stop(const sigset_t& signals, const char* device) {
  for (;;) {
    siginfo_t sent{};
    if (sigwaitinfo(&signals, &sent) < 0) continue;
    if (is_idle(device)) return;
    posix::log("SIG", sigabbrev_np(sent.si_signo), " from process ", sent.si_pid,
               " does not stop the swap server while the kernel swaps to it; use `farseal swap off`");
  }
}

void note_disconnection(const char* device) {
  const posix::Descriptor unused(open(device, O_RDONLY | O_EXCL | O_CLOEXEC));
  if (unused.get() < 0 && errno == EBUSY) {
    posix::log("the kernel has ended its connection to the swap server, as it does on `nbd-client -d` or if ",
               "it finds no memory for a request");
    _exit(1);  // the sentry says what that costs
  }
  unlink(device);  // it may become somebody else's
}

}  // namespace farseal::disk
