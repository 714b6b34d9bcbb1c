// A page that holds data does not look untouched, however the program asks.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <thread>
#include <vector>

#include "tests/programs/unmodified/scenario.h"

namespace {

// Far more than is ever mapped ahead of need.
constexpr size_t untouched_pages = 2048;

// Its first many_pages hold data.
Pages used_slot() {
  const Pages slot = Pages::map(many_pages + untouched_pages);
  madvise(slot.words, slot.bytes(), MADV_NOHUGEPAGE);
  slot.part(0, many_pages).fill(1);
  return slot;
}

SCENARIO(pagemap_shows_every_page_that_was_used) {
  const Pages slot = used_slot();
  const auto offset = static_cast<off_t>(reinterpret_cast<uint64_t>(slot.words) / page * sizeof(uint64_t));
  const auto bytes = static_cast<ssize_t>(slot.count * sizeof(uint64_t));
  std::vector<uint64_t> entries(slot.count);
  const auto check = [&](ssize_t got) {
    CHECK(got == bytes && entries.back() >> 62 == 0);
    for (size_t index = 0; index < many_pages; ++index) CHECK(entries[index] >> 63 != 0);
    entries.assign(slot.count, 0);
  };
  int pagemap = -1;
  std::thread([&] { pagemap = open("/proc/thread-self/pagemap", O_RDONLY); }).join();
  {
    const std::jthread evictor([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) slot.part(0, many_pages).check(1);
    });
    for (int round = 0; round < 20; ++round) check(pread(pagemap, entries.data(), bytes, offset));
  }
  const int copy = fcntl(dup(pagemap), F_DUPFD, 100);
  CHECK(lseek(copy, offset, SEEK_SET) == offset);
  check(read(copy, entries.data(), bytes));
  const std::array<iovec, 2> pieces{{{entries.data(), 24}, {&entries[3], static_cast<size_t>(bytes) - 24}}};
  check(preadv(openat(open("/proc/thread-self", O_PATH), "pagemap", O_RDONLY), pieces.data(), 2, offset));
  CHECK(status_of(in_child([&] {
          check(pread(open("/proc/self/pagemap", O_RDONLY), entries.data(), bytes, offset));
          munmap(slot.words, slot.bytes());
          check(pread(pagemap, entries.data(), bytes, offset));  // its parent's
        })) == 0);

  const std::string link = "/tmp/pages-" + std::to_string(getpid());
  CHECK(symlink("/proc/self/pagemap", link.c_str()) == 0);
  const int linked = open(link.c_str(), O_RDONLY);
  unlink(link.c_str());
  check(pread(linked, entries.data(), bytes, offset));
  const std::string by_number = "/proc/self/fd/" + std::to_string(open("/proc/self/pagemap", O_PATH));
  check(pread(open(by_number.c_str(), O_RDONLY), entries.data(), bytes, offset));

  CHECK(dup2(open("/dev/zero", O_RDONLY), pagemap) == pagemap);
  CHECK(pread(pagemap, entries.data(), bytes, offset) == bytes && entries[0] == 0);
}

SCENARIO(alone_pagemap_at_many_numbers) {
  const Pages slot = used_slot();
  const auto offset = static_cast<off_t>(reinterpret_cast<uint64_t>(slot.words) / page * sizeof(uint64_t));
  for (int count = 0; count < 900; ++count) {
    uint64_t entry = 0;
    CHECK(pread(open("/proc/self/pagemap", O_RDONLY), &entry, sizeof(entry), offset) > 0 && entry >> 63 != 0);
  }
}

SCENARIO(mincore_shows_every_page_that_was_used) {
  const Pages slot = used_slot();
  std::vector<unsigned char> states(slot.count);
  CHECK(mincore(slot.words, slot.bytes(), states.data()) == 0 && states.back() == 0);
  for (size_t index = 0; index < many_pages; ++index) CHECK(states[index] == 1);
}

void scan_used_slot(int pagemap) {
  struct Region {
    uint64_t start, end, categories;
  };
  struct Scan {
    uint64_t size, flags, start, end, walk_end;
    Region* regions;
    uint64_t most_regions, most_pages, inverted, all_of, any_of, returned;
  };
  constexpr uint64_t written = 2;
  constexpr uint64_t present_or_swapped = 8 | 16;
  const Pages slot = used_slot();
  slot.part(0, many_pages).check(1);
  const auto start = reinterpret_cast<uint64_t>(slot.words);
  const uint64_t end = start + slot.bytes();
  const uint64_t used_end = start + many_pages * page;
  Region found{};
  Scan request{sizeof(Scan), 0, start, end, 0, &found, 1, 0, 0, written, present_or_swapped, 0};
  const auto scan = [&] { return ioctl(pagemap, _IOWR('f', 16, Scan), &request); };

  const int count = scan();
  if (count < 0 && errno == ENOTTY) return;  // before Linux 6.7
  CHECK(count == 1 && found.start == start && found.end >= used_end && found.end < end);
  CHECK(request.walk_end == end);

  request.most_pages = 5;
  request.returned = present_or_swapped;
  for (; request.start < used_end; request.start = request.walk_end) {
    CHECK(scan() == 1 && found.start == request.start && found.end - found.start <= 5 * page);
    CHECK(found.categories != 0 && (request.walk_end == found.end || found.end >= used_end));
  }

  // As wasmtime's pool asks, which takes it that there is no swap.
  constexpr uint64_t present = 8;
  constexpr uint64_t file_or_zero = 4 | 32;
  request = {
      sizeof(Scan), 0, start, end, 0, &found, 1, 0, file_or_zero, written | present | file_or_zero, 0, 0};
  CHECK(scan() == 1 && found.start == start && found.end >= used_end && found.end < end);
  request = {sizeof(Scan), 0, start, used_end, 0, &found, 1, 0, 0, 0, 0, present};
  CHECK(scan() == 1 && found.end == used_end && found.categories == present);

  request = {sizeof(Scan), 0, start, end, 0, &found, 1, 0, present_or_swapped, present_or_swapped, 0, 0};
  CHECK(scan() == 1 && found.start >= used_end && found.end == end);
  ++request.start;
  CHECK(scan() == -1 && errno == EINVAL);
}

SCENARIO(pagemap_scan_finds_every_page_that_was_used) {
  scan_used_slot(open("/proc/self/pagemap", O_RDONLY));
}

SCENARIO(alone_pagemap_when_not_dumpable) {
  const int pagemap = open("/proc/self/pagemap", O_RDONLY);
  CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
  scan_used_slot(dup(pagemap));
  const Pages slot = used_slot();
  uint64_t entry = 0;
  CHECK(lseek(pagemap, reinterpret_cast<off_t>(slot.words) / 512, SEEK_SET) > 0);
  CHECK(read(pagemap, &entry, sizeof(entry)) == sizeof(entry) && entry >> 63 != 0);
}

}  // namespace
