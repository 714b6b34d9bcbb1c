#include <sys/mman.h>

#include "tests/programs/check.h"
#include "tests/programs/soak/memory.h"

void open_memory(std::span<char*> options) { CHECK(options.empty()); }

void close_memory() {}

void* map_region(size_t bytes) {
  void* region = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return region != MAP_FAILED ? region : nullptr;
}

void unmap_region(void* region, size_t bytes) { CHECK(munmap(region, bytes) == 0); }

// Only the supervisor knows them.
uint64_t read_counter(const char* /*name*/) { std::abort(); }
