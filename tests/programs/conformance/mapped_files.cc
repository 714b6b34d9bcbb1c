// More of the mappings group: large shared mappings, used by several threads and beside other calls.
#include <sys/file.h>

#include <atomic>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

BEHAVIOUR(mappings, stores_race_with_calls) {
  constexpr size_t pages = 1400;  // more than a small guest keeps of a shared folder's
  constexpr char rounds = 2;
  const int file = create_file("a");
  CHECK(ftruncate(file, pages * page) == 0);
  char* view = map(pages * page, read_write, MAP_SHARED, file);
  std::atomic<int> at_work{3};
  // Each of three threads has its own byte of every page. The last of them goes through calls.
  in_parallel(4, [&](int thread) {
    for (size_t step = 0; thread == 3 && at_work > 0; ++step) {
      CHECK(msync(view + step * 97 % (pages - 64) * page, 64 * page, MS_ASYNC | MS_INVALIDATE) == 0);
      CHECK(flock(file, step % 2 == 0 ? LOCK_EX : LOCK_UN) == 0);
      sleep_for(5 * millisecond);
    }
    for (char round = 0; thread < 3 && round < rounds; ++round) {
      for (size_t index = 0; index < pages; index += thread == 2 ? 7 : 1) {
        const off_t offset = static_cast<off_t>((thread == 1 ? pages - 1 - index : index) * page) + thread;
        char byte = load(view + offset);
        CHECK(byte++ == round);
        if (thread < 2) store(view + offset, byte);
        if (thread == 2) CHECK(pwrite(file, &byte, 1, offset) == 1 && load(view + offset) == byte);
        if (index % 50 == 0) CHECK(pread(file, &byte, 1, offset) == 1 && byte == round + 1);
      }
    }
    if (thread < 3) --at_work;
  });
  unmap(view, pages * page);
  for (size_t index = 0; index < pages; ++index) {
    char bytes[3];
    CHECK(pread(file, bytes, 3, static_cast<off_t>(index * page)) == 3);
    CHECK(bytes[0] == rounds && bytes[1] == rounds && bytes[2] == (index % 7 == 0 ? rounds : 0));
  }
}

BEHAVIOUR(mappings, as_buffers_for_their_own_file) {
  constexpr size_t part = 8 * page;
  constexpr int threads = 20;  // more than can have a call with a guest's launcher at once
  const int file = create_patterned_file("a", part);
  CHECK(ftruncate(file, (2 * threads + 1) * part) == 0);
  char* view = map((2 * threads + 1) * part, read_write, MAP_SHARED, file);
  in_parallel(threads, [&](int thread) {
    const size_t first = (2 * thread + 1) * part;
    CHECK(pread(file, view + first, part, 0) == part);
    CHECK(pwrite(file, view + first, part, static_cast<off_t>(first + part)) == part);
    CHECK(has_pattern(view + first + part, part));
  });
  unmap(view, (2 * threads + 1) * part);
}

BEHAVIOUR(mappings, stores_keep_the_size_and_appends) {
  const int file = create_file("a", "one");
  char* view = map(2 * page, read_write, MAP_SHARED, file);
  store(view, 'O');
  put(open("a", O_WRONLY | O_APPEND), "two");
  store(view + 3, 'T');
  CHECK(load(view + 4) == 'w' && fsync(file) == 0 && size_of(file) == 6 && file_holds("a", "OneTwo"));
  store(view + 1, 'N');
  CHECK(pwrite(file, "x", 1, page) == 1);
  store(view + page - 1, 'y');
  unmap(view, 2 * page);
  char bytes[page + 2];
  CHECK(pread(file, bytes, sizeof(bytes), 0) == page + 1 && memcmp(bytes, "ONeTwo", 7) == 0);
  CHECK(bytes[page - 1] == 'y' && bytes[page] == 'x');
}

}  // namespace
}  // namespace conformance
