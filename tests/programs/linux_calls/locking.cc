// mlock() and its kin, under the caps that the tests give.
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "tests/programs/linux_calls/support.h"
#include "unikernel/calls.h"

namespace linux_calls {
namespace {

bool is_local(const char* address) {
  return syscall(farseal::kernel::call_machine_fact, farseal::kernel::fact_frame, address) > 0;
}

// Under a cap of 2 MiB.
void locked_pages_stay() {
  constexpr size_t half = 512 << 10;
  rlimit limit{};
  CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == 2 * half);
  const int file = memfd_create("locked", 0);
  CHECK(ftruncate(file, half) == 0);
  char* own = map(half + page);
  auto* shared = static_cast<char*>(mmap(nullptr, half, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  const auto count_local = [=] {
    size_t bytes = 0;
    for (size_t offset = 0; offset < half; offset += page)
      bytes += (is_local(own + offset) ? page : 0) + (is_local(shared + offset) ? page : 0);
    return bytes;
  };
  for (char* start : {own, shared}) stamp(start, half);
  push_everything_out();
  CHECK(count_local() < 2 * half && mlock(own, half) == 0 && mlock(shared, half) == 0);
  CHECK(mlock(own + half, 1) == -1 && errno == ENOMEM && mlockall(MCL_CURRENT) == -1 && errno == ENOMEM);
  for (int round = 0; round < 2; ++round) push_everything_out();
  CHECK(count_local() == 2 * half && is_stamped(own, 0, half) && is_stamped(shared, 0, half));

  std::array<char, 200> refusal{};
  const auto resize = [&](size_t bytes) {
    return syscall(farseal::kernel::call_resize, bytes, refusal.data(), refusal.size() - 1);
  };
  CHECK(resize(3 * half) > 0 && std::strstr(refusal.data(), "locked 1024 KiB") != nullptr);
  CHECK(munlockall() == 0 && resize(half) == 0 && count_local() < 2 * half);
  CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == half / 2);
}

// Under a cap of 2 MiB, which the copies and their originals would fill together.
void locked_copies() {
  constexpr size_t bytes = 1 << 20;
  const int file = memfd_create("copied", 0);
  CHECK(write(file, map(bytes), bytes) == bytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_LOCKED, file, 0);
  CHECK(start != MAP_FAILED);
  push_everything_out();
  CHECK(is_local(static_cast<char*>(start)) && munmap(start, bytes) == 0);
}

// Under a cap of 64 MiB.
void everything_locked() {
  CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == -1 && errno == ENOMEM);
  const char* untouched = map(page);
  CHECK(mlockall(MCL_CURRENT) == 0);
  stamp(map(5 * large), 5 * large);
  CHECK(is_local(untouched) && is_local(const_cast<char*>(&zeroed_data[large / 2])));
  CHECK(setuid(65534) == 0 && mlockall(MCL_FUTURE) == 0 &&
        mmap(nullptr, 2 * large, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
}

}  // namespace

Behaviours locking_behaviours() {
  return {
      {"locked_pages_stay", locked_pages_stay},
      {"locked_copies", locked_copies},
      {"everything_locked", everything_locked},
  };
}

}  // namespace linux_calls
