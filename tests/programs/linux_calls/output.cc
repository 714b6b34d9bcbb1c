// What the program writes, and what the kernel says of its calls.
#include <fcntl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "tests/programs/linux_calls/support.h"

namespace linux_calls {
namespace {

void print_entropy() {
  uint64_t value = 0;
  CHECK(getrandom(&value, sizeof(value), 0) == sizeof(value));
  std::printf("%lx\n", value);
}

void descriptors() {
  const int copy = dup(STDOUT_FILENO);
  std::array<char, 8> text{"one two"};
  const std::array<iovec, 2> pieces{{{&text[4], 3}, {text.data(), 3}}};
  CHECK(copy > 2 && writev(copy, pieces.data(), 2) == 6 && close(copy) == 0);
  CHECK(write(copy, "x", 1) == -1 && errno == EBADF);
  CHECK(open("/no/such/file", O_RDONLY) == -1 && errno == ENOENT);
  CHECK(dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO) == STDOUT_FILENO &&
        write(STDOUT_FILENO, "x", 1) == 1);
}

void unknown_calls() {
  for (int repeat = 0; repeat < 3; ++repeat) CHECK(syscall(SYS_swapoff, nullptr) == -1 && errno == ENOSYS);
  CHECK(fork() == -1 && errno == ENOSYS);
}

void harmless_probes() {
  constexpr long statmount = 457;
  for (const long number :
       {long{SYS_pidfd_open}, long{SYS_pkey_alloc}, long{SYS_membarrier}, long{SYS_capget},
        long{SYS_landlock_create_ruleset}, long{SYS_io_setup}, statmount})
    CHECK(syscall(number, -1L, -1L, -1L, -1L) == -1);
}

}  // namespace

Behaviours output_behaviours() {
  return {
      {"descriptors", descriptors},
      {"entropy", print_entropy},
      {"unknown_calls", unknown_calls},
      {"harmless_probes", harmless_probes},
      {"unfinished_output", [] { CHECK(write(STDOUT_FILENO, "out", 3) == 3); }},
      {"unfinished_error", [] { CHECK(write(STDERR_FILENO, "error", 5) == 5); }},
  };
}

}  // namespace linux_calls
