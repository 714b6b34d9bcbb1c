// The lists of behaviours, and memory whose every page can be told from the others.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <map>
#include <string>

#include "tests/programs/check.h"

namespace linux_calls {

using Behaviours = std::map<std::string, void (*)()>;

Behaviours memory_behaviours();
Behaviours thread_behaviours();
Behaviours locking_behaviours();
Behaviours limit_behaviours();
Behaviours output_behaviours();
Behaviours ending_behaviours();

inline constexpr size_t page = 4096;
inline constexpr size_t large = 16 << 20;  // several times the tests' --local

inline std::array<volatile char, large> zeroed_data;
inline volatile int initialised_data = 42;

inline char* map(size_t bytes, int protection = PROT_READ | PROT_WRITE, void* where = nullptr,
                 int flags = 0) {
  void* start = mmap(where, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  CHECK(start != MAP_FAILED);
  return static_cast<char*>(start);
}

inline char stamp_for(size_t offset) { return static_cast<char>(offset / page % 251 + 1); }

inline void stamp(volatile char* start, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += page) start[offset] = stamp_for(offset);
}

inline bool is_stamped(const volatile char* start, size_t first, size_t end) {
  for (size_t offset = first; offset < end; offset += page) {
    if (start[offset] != stamp_for(offset)) return false;
  }
  return true;
}

inline bool is_zero(const char* start, size_t bytes) {
  return std::all_of(start, start + bytes, [](char byte) { return byte == 0; });
}

inline void push_everything_out() {
  char* other = map(large);
  stamp(other, large);
  CHECK(munmap(other, large) == 0);
}

}  // namespace linux_calls
