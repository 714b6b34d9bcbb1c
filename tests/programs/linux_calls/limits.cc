// The unikernel's own limits, as docs/unikernel.md gives them.
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "tests/programs/linux_calls/support.h"

namespace linux_calls {
namespace {

void limit_on_mappings() {
  constexpr size_t pages = 70'000;
  char* start = map(pages * page);
  size_t index = 1;
  while (index < pages && mprotect(start + index * page, page, PROT_NONE) == 0) index += 2;
  CHECK(errno == ENOMEM && index > 65'500 && index < 65'536);
  CHECK(mmap(nullptr, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED && errno == ENOMEM);
  CHECK(munmap(start, pages * page) == 0 && munmap(map(page), page) == 0);
}

void limit_on_descriptors() {
  CHECK(dup2(STDIN_FILENO, 65'535) == 65'535 && dup2(STDIN_FILENO, 65'536) == -1 && errno == EBADF);
  const rlimit most{1 << 20, 1 << 20};
  const rlimit more{1 << 20, (1 << 20) + 1};
  CHECK(setrlimit(RLIMIT_NOFILE, &more) == -1 && errno == EPERM && setrlimit(RLIMIT_NOFILE, &most) == 0);
}

void limit_on_a_file() {
  constexpr off_t most = off_t{1} << 40;
  const int file = memfd_create("large", 0);
  CHECK(pwrite(file, "x", 1, most - 1) == 1 && pwrite(file, "x", 1, most) == -1 && errno == EFBIG);
  CHECK(ftruncate(file, most + 1) == -1 && errno == EFBIG && close(file) == 0);
}

void limit_on_queued_signals() {
  sigset_t blocked;
  CHECK(sigemptyset(&blocked) == 0 && sigaddset(&blocked, SIGRTMIN) == 0);
  CHECK(sigprocmask(SIG_BLOCK, &blocked, nullptr) == 0);
  for (int count = 0; count < 4096; ++count) CHECK(sigqueue(getpid(), SIGRTMIN, {}) == 0);
  CHECK(sigqueue(getpid(), SIGRTMIN, {}) == -1 && errno == EAGAIN);
}

void limit_on_a_local_datagram() {
  std::array<int, 2> ends{};
  constexpr ssize_t most = 212'960;
  const char* bytes = map(most + 1);
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) == 0);
  CHECK(write(ends[0], bytes, most + 1) == -1 && errno == EMSGSIZE && write(ends[0], bytes, most) == most);
}

// A call that has passed the limit goes on to look for its program.
void limit_on_arguments() {
  std::string longest((2 << 20) - sizeof(char*) - 1, 'x');
  CHECK(execle("/missing", longest.c_str(), nullptr, nullptr) == -1 && errno == ENOENT);
  CHECK(execle("/missing", longest.append("x").c_str(), nullptr, nullptr) == -1 && errno == E2BIG);
}

void limit_on_threads() {
  pthread_attr_t small;
  CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 16 * page) == 0);
  const auto wait = [](void* nothing) { return pause() == 0 ? nothing : nullptr; };
  int count = 0;
  for (pthread_t thread{}; (errno = pthread_create(&thread, &small, wait, nullptr)) == 0;) ++count;
  CHECK(errno == EAGAIN && count > 100);
  pthread_t another{};
  CHECK(pthread_create(&another, &small, wait, nullptr) == EAGAIN);
}

}  // namespace

Behaviours limit_behaviours() {
  return {
      {"limit_on_mappings", limit_on_mappings},
      {"limit_on_descriptors", limit_on_descriptors},
      {"limit_on_a_file", limit_on_a_file},
      {"limit_on_queued_signals", limit_on_queued_signals},
      {"limit_on_a_local_datagram", limit_on_a_local_datagram},
      {"limit_on_arguments", limit_on_arguments},
      {"limit_on_threads", limit_on_threads},
  };
}

}  // namespace linux_calls
