// Ways for a program to end.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <thread>

#include "tests/programs/linux_calls/support.h"

namespace linux_calls {
namespace {

int recurse(int depth) {  // NOLINT(misc-no-recursion): that is the point
  std::array<volatile char, page> frame{};
  return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

}  // namespace

Behaviours ending_behaviours() {
  return {
      {"exit_from_thread", [] { std::thread([] { std::exit(9); }).join(); }},
      {"abort", [] { std::abort(); }},
      {"write_read_only", [] { stamp(map(page, PROT_READ), page); }},
      {"write_code", [] { stamp(reinterpret_cast<char*>(&ending_behaviours), page); }},
      {"execute_data", [] { reinterpret_cast<void (*)()>(std::memset(map(page), 0xc3, page))(); }},
      {"use_after_unmap",
       [] {
         char* start = map(page);
         stamp(start, page);
         munmap(start, page);
         stamp(start, page);
       }},
      {"stack_overflow", [] { recurse(0); }},
      {"illegal_instruction", [] { __builtin_trap(); }},
      {"privileged_instruction", [] { asm volatile("hlt"); }},
      {"divide_by_zero", [] { initialised_data = initialised_data / zeroed_data[0]; }},
      {"deadlock", [] { syscall(SYS_futex, &initialised_data, FUTEX_WAIT_PRIVATE, 42, nullptr); }},
  };
}

}  // namespace linux_calls
