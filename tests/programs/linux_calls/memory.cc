// Memory that is several times larger than the cap.
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>
#include <vector>

#include "tests/programs/linux_calls/support.h"

namespace linux_calls {
namespace {

void data_and_stack() {
  std::array<volatile char, 6 << 20> on_stack;
  stamp(on_stack.data(), on_stack.size());
  CHECK(zeroed_data[large / 2] == 0 && initialised_data == 42);
  stamp(zeroed_data.data(), large);
  initialised_data = 43;
  CHECK(is_stamped(on_stack.data(), 0, on_stack.size()) && is_stamped(zeroed_data.data(), 0, large));
  CHECK(initialised_data == 43);
}

void heap() {
  std::map<uint64_t, std::string> strings;
  for (uint64_t key = 0; key < 20'000; ++key)
    strings[key * 7919 % 20'011].assign(key * 7919 % 20'011 % 900, 'x');
  for (const auto& [key, text] : strings) CHECK(text == std::string(key % 900, 'x'));
  char* start = static_cast<char*>(sbrk(large));
  stamp(start, large);
  CHECK(is_stamped(start, 0, large));
  CHECK(brk(start) == 0 && sbrk(large) == start && is_zero(start + page, large - page));
}

void discarding() {
  char* start = map(large);
  stamp(start, large);
  CHECK(madvise(start + page, 2 * page, MADV_DONTNEED) == 0);      // remote by now
  CHECK(madvise(start + large - page, page, MADV_DONTNEED) == 0);  // still local
  CHECK(munmap(start + 4 * page, page) == 0);
  CHECK(madvise(start, large, MADV_NORMAL) == -1 && errno == ENOMEM);
  map(2 * page, PROT_READ, start + 4 * page, MAP_FIXED);
  CHECK(mmap(start, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED);
  CHECK(is_zero(start + page, 2 * page) && is_zero(start + 4 * page, 2 * page) &&
        is_zero(start + large - page, page));
  CHECK(is_stamped(start, 0, page) && is_stamped(start, 3 * page, 4 * page) &&
        is_stamped(start, 6 * page, large - page));
}

void shared_memory() {
  auto* start =
      static_cast<char*>(mmap(nullptr, large, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  stamp(start, large);
  CHECK(madvise(start, large, MADV_DONTNEED) == 0 && is_stamped(start, 0, large));
}

// Code that is rewritten, evicted, and fetched into frames that held its older versions.
void rewritten_code() {
  constexpr size_t pages = 600;
  char* start = map(pages * page, PROT_READ | PROT_WRITE | PROT_EXEC);
  for (uint32_t round = 0; round < 12; ++round) {
    for (uint32_t index = 0; index < pages; ++index) {
      const uint64_t return_number = 0xb8 | uint64_t{round * 1000 + index} << 8 | uint64_t{0xc3} << 40;
      std::memcpy(start + index * page, &return_number, sizeof(return_number));
    }
    for (uint32_t call = 0; call < 3 * pages; ++call) {
      const uint32_t index = call * 7 % pages;
      CHECK(reinterpret_cast<uint32_t (*)()>(start + index * page)() == round * 1000 + index);
    }
  }
}

void remapping() {
  char* start = map(large + page);
  CHECK(mprotect(start + large, page, PROT_NONE) == 0);  // in the way of growth
  stamp(start, large);
  CHECK(mremap(start, large, 2 * large, 0) == MAP_FAILED && errno == ENOMEM);
  char* moved = static_cast<char*>(mremap(start, large, 2 * large, MREMAP_MAYMOVE));
  CHECK(moved != MAP_FAILED && moved != start && is_stamped(moved, 0, large) &&
        is_zero(moved + large, large));
  CHECK(is_zero(map(large, PROT_READ, start, MAP_FIXED_NOREPLACE), large));
  CHECK(mremap(moved, 2 * large, large / 2, 0) == moved && is_stamped(moved, 0, large / 2));
}

void protection() {
  char* start = map(large);
  stamp(start, large);
  CHECK(mprotect(start, large, PROT_NONE) == 0);
  CHECK(getrandom(start, 8, 0) == -1 && errno == EFAULT);
  push_everything_out();
  CHECK(mprotect(start, large, PROT_READ) == 0 && is_stamped(start, 0, large));
  CHECK(getrandom(start, 8, 0) == -1 && errno == EFAULT);

  CHECK(mprotect(start, page, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  const std::array<unsigned char, 6> return_seven{0xb8, 7, 0, 0, 0, 0xc3};
  std::memcpy(start, return_seven.data(), return_seven.size());
  push_everything_out();
  CHECK(reinterpret_cast<int (*)()>(start)() == 7);
}

void calls_on_absent_pages() {
  char* start = map(large);
  stamp(start, large);
  CHECK(getrandom(start + page - 16, 32, 0) == 32);
  const std::string written(start + page - 16, 32);
  push_everything_out();  // the kernel's write must have made the pages dirty
  CHECK(written != std::string(32, '\0') && std::string(start + page - 16, 32) == written);
  CHECK(syscall(SYS_futex, start + 8 * page, FUTEX_WAIT_PRIVATE, 0, nullptr) == -1 && errno == EAGAIN);
  const int zeros = open("/dev/zero", O_RDONLY);
  CHECK(read(zeros, start, large / 2) == large / 2 && is_zero(start, large / 2));
  CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, ~uintptr_t{0xfff}) == -1 && errno == EFAULT);
}

void residence() {
  char* start = map(large);
  stamp(start, large / 2);
  std::vector<unsigned char> states(large / page);
  CHECK(mincore(start, large, states.data()) == 0 && states.back() == 0);
  CHECK(std::count(states.begin(), states.begin() + large / 2 / page, 1) == large / 2 / page);
}

}  // namespace

Behaviours memory_behaviours() {
  return {
      {"data_and_stack", data_and_stack}, {"heap", heap},
      {"discarding", discarding},         {"shared_memory", shared_memory},
      {"rewritten_code", rewritten_code}, {"remapping", remapping},
      {"protection", protection},         {"calls_on_absent_pages", calls_on_absent_pages},
      {"residence", residence},
  };
}

}  // namespace linux_calls
