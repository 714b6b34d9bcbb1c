// Threads that fault or map memory without end must not keep another from getting on.
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

// The reader is like an instruction that needs two pages, and loses the first whenever it waits for the
// second. The program serves the second itself, so no scheduler decides the order. It prints how often the
// first was lost before it was kept.
SCENARIO(alone_reader_that_keeps_losing_its_page) {
  constexpr size_t rounds = 16;
  const Pages first = Pages::map(1).fill(1);
  const Pages seconds = Pages::map(rounds, read_write, anonymous | MAP_STACK);
  const auto start = reinterpret_cast<uint64_t>(seconds.words);
  const int faults = static_cast<int>(syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY));
  uffdio_api api{UFFD_API, 0, 0};
  uffdio_register watched{{start, seconds.bytes()}, UFFDIO_REGISTER_MODE_MISSING, 0};
  CHECK(ioctl(faults, UFFDIO_API, &api) == 0 && ioctl(faults, UFFDIO_REGISTER, &watched) == 0);
  const auto survives = [&] {
    for (int count = 0; count < 3; ++count) push_out();
    return resident_count(first) == 1;
  };

  std::thread reader([=] {
    for (size_t round = 0; round < rounds; ++round) first.check(1), seconds.part(round, 1).check(0);
  });
  size_t losses = 0;
  for (uffd_msg fault{}; losses < rounds; ++losses) {
    CHECK(read(faults, &fault, sizeof(fault)) == sizeof(fault));
    if (survives()) break;
    uffdio_zeropage zeros{{start + losses * page, page}, 0, 0};
    CHECK(ioctl(faults, UFFDIO_ZEROPAGE, &zeros) == 0);
  }
  CHECK(ioctl(faults, UFFDIO_UNREGISTER, &watched.range) == 0);
  reader.join();
  while (survives()) continue;  // until it is let go
  std::printf("%zu\n", losses);
}

// Each call stops its thread for the supervisor. It prints how many were made before every thread had made
// ten.
SCENARIO(alone_every_thread_maps) {
  constexpr size_t thread_count = 32;
  std::atomic<size_t> finished = 0;
  std::atomic<long> calls = 0;
  std::vector<std::jthread> threads(thread_count);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int own = 1; finished < thread_count; ++own, ++calls) {
        munmap(Pages::map(1, PROT_NONE).words, page);
        if (own == 10) ++finished;
      }
    });
  }
  threads.clear();
  std::printf("%ld\n", calls.load());
}

}  // namespace
