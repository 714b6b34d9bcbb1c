#include "cli/native/changed_bytes.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <utility>
#include <vector>

#include "cli/native/share_handles.h"

namespace farseal::cli {
namespace {

// With more runs than this, a mapping is quicker than a call for each.
constexpr size_t most_runs_to_write = 8;

struct Run {
  size_t start;
  size_t bytes;
};

std::vector<Run> changed_runs(std::span<const u8> before, std::span<const u8> after) {
  std::vector<Run> runs;
  for (size_t index = 0; index < after.size(); ++index) {
    if (before[index] == after[index]) continue;
    if (runs.empty() || runs.back().start + runs.back().bytes != index) runs.push_back({index, 0});
    ++runs.back().bytes;
  }
  return runs;
}

// Linux does the storing, so that a full disk or a shortened file is a failure here, and no SIGBUS.
bool store_through_mapping(int file, off_t offset, std::span<const Run> runs, std::span<const u8> after) {
  void* page = mmap(nullptr, page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  if (page == MAP_FAILED) return false;
  bool is_stored = true;
  while (is_stored && !runs.empty()) {
    std::vector<u8> bytes;
    std::vector<iovec> to;
    for (const Run& run : runs.first(std::min<size_t>(runs.size(), IOV_MAX))) {
      bytes.insert(bytes.end(), &after[run.start], &after[run.start] + run.bytes);
      to.push_back({static_cast<u8*>(page) + run.start, run.bytes});
    }
    const iovec from{bytes.data(), bytes.size()};
    is_stored = std::cmp_equal(process_vm_readv(getpid(), to.data(), to.size(), &from, 1, 0), bytes.size());
    runs = runs.subspan(to.size());
  }
  munmap(page, page_bytes);
  return is_stored;
}

}  // namespace

void write_changed_bytes(int file, off_t offset, std::span<const u8> before, std::span<const u8> after) {
  std::vector<Run> runs = changed_runs(before, after);
  if (runs.size() > most_runs_to_write && store_through_mapping(file, offset, runs, after)) return;
  // If the mapping has failed, these calls name the cause.
  for (Run& run : runs) {
    while (run.bytes != 0) {
      const ssize_t count =
          or_refuse(pwrite(file, &after[run.start], run.bytes, offset + static_cast<off_t>(run.start)));
      require(count > 0, EIO);
      run = {run.start + count, run.bytes - count};
    }
  }
}

}  // namespace farseal::cli
