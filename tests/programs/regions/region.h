// A far region that is eight times its local memory, and what the scenarios do with it.
#pragma once

#include <liburing.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>
#include <string_view>
#include <utility>

#include "base/posix/raw_syscall.h"
#include "farseal.h"
#include "tests/programs/unmodified/scenario.h"

using farseal::posix::raw_syscall;  // as Go or liburing make a call, with no C library in the way

// How the program was asked to have its faults served.
inline std::string_view way;

// The result of the ring's one request.
inline int submit_and_wait(io_uring& ring) {
  io_uring_cqe* answer = nullptr;
  CHECK(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &answer) == 0);
  const int result = answer->res;
  io_uring_cqe_seen(&ring, answer);
  return result;
}

class Region {
 public:
  static constexpr size_t local_pages = 128;
  static constexpr size_t pages = 8 * local_pages;
  static constexpr size_t bytes = pages * page;

  Region() {
    farseal_options options = FARSEAL_OPTIONS_INIT;
    options.local_bytes = local_pages * page;
    options.crypto = "gcrypt";
    options.faults = way.starts_with("signal") ? way.data() : nullptr;
    pager = farseal_open(&options);
    CHECK(pager != nullptr);
    start = static_cast<char*>(farseal_map(pager, bytes));
    CHECK(start != nullptr);
  }
  ~Region() { farseal_close(pager); }

  char* at(size_t index) const { return start + index * page; }
  volatile uint64_t& word(size_t index) const { return *reinterpret_cast<uint64_t*>(at(index)); }

  void fill(uint64_t salt, size_t first = 0, size_t end = pages) const {
    for (size_t index = first; index < end; ++index) word(index) = index + salt;
  }
  bool holds(uint64_t salt, size_t first = 0, size_t end = pages) const {
    for (size_t index = first; index < end; ++index) {
      if (word(index) != index + salt) return false;
    }
    return true;
  }
  bool is_zero(size_t first, size_t end) const {
    for (size_t index = first; index < end; ++index) {
      if (word(index) != 0) return false;
    }
    return true;
  }
  // Reads the upper half twice, which evicts all of the lower that can leave.
  void churn() const {
    for (size_t index = 0; index < pages; ++index)
      [[maybe_unused]] const uint64_t read = word(pages / 2 + index % (pages / 2));
  }
  bool is_resident(size_t index) const {
    unsigned char flags = 0;
    return mincore(at(index), page, &flags) == 0 && flags == 1;
  }
  uint64_t counter(const char* name) const {
    uint64_t value = 0;
    CHECK(farseal_counter(pager, name, &value) == 0);
    return value;
  }

  farseal_pager* pager;
  char* start;
};
