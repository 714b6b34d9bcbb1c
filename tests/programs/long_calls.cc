// Makes the system call that its argument names, so large that it takes seconds, between "begin" and "end".
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <climits>
#include <string_view>

#include "tests/programs/check.h"

namespace {

constexpr size_t page = 4096;

template <typename Call>
void announce(Call call) {
  CHECK(write(STDOUT_FILENO, "begin\n", 6) == 6);
  CHECK(call());
  CHECK(write(STDOUT_FILENO, "end\n", 4) == 4);
}

char* map(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(start != MAP_FAILED);
  return static_cast<char*>(start);
}

// Each page that is read gets a page table of its own. A quick machine needs many, so their number doubles.
void protect_many_pages() {
  constexpr size_t stride = 512 * page;
  constexpr size_t most_bytes = stride << 19;
  char* start = map(most_bytes);
  for (size_t bytes = stride << 15, read = 0; bytes <= most_bytes; bytes *= 2) {
    for (; read < bytes; read += stride) CHECK(static_cast<volatile char*>(start)[read] == 0);
    announce([=] { return mprotect(start, bytes, PROT_READ) == 0; });
  }
}

// The last half stays, and moves down the kernel's list as each of the first half goes.
void unmap_many_mappings() {
  constexpr size_t bytes = 65'000 * page;
  char* start = map(bytes);
  for (size_t offset = 0; offset < bytes; offset += 2 * page)
    CHECK(mprotect(start + offset, page, PROT_NONE) == 0);
  announce([=] { return munmap(start, bytes / 2) == 0; });
}

// None of the program's memory takes part.
void copy_between_devices() {
  const int source = open("/dev/urandom", O_RDONLY);
  const int target = open("/dev/null", O_WRONLY);
  announce([=] { return sendfile(target, source, nullptr, INT_MAX) > 0; });
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 2);
  const std::string_view name = argv[1];
  if (name == "mprotect") protect_many_pages();
  if (name == "munmap") unmap_many_mappings();
  if (name == "sendfile") copy_between_devices();
}
