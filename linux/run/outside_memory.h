// Adds up the resident memory of a job's processes that --local does not cover. What they share counts once.
//
// It reads maps and pagemap, which take a process's mmap_lock for a moment at a time. smaps would hold that
// lock through the whole of a large mapping, and stall the program.
#pragma once

#include <sys/types.h>

#include <bitset>
#include <map>
#include <string>
#include <tuple>

#include "base/posix/descriptor.h"
#include "linux/run/far_ranges.h"

namespace farseal::run {

struct OutsideBytes {
  u64 shared = 0;
  u64 locked = 0;
  u64 stack = 0;
  u64 table = 0;
  u64 hugetlb = 0;
  u64 other = 0;
};

// One process, as /proc has it. Everything is empty if it has gone, or its files are forbidden.
struct ProcessMaps {
  explicit ProcessMaps(pid_t thread);

  pid_t tid;
  posix::Descriptor pagemap;
  std::string maps;
};

class OutsideMemory {
 public:
  OutsideMemory();

  // `far` is the process's, in order, as of after `process` was made.
  void add(const ProcessMaps& process, const std::vector<Range>& far);
  // Gives the sums, and starts anew.
  OutsideBytes finish();

 private:
  static constexpr u64 chunk_pages = 4096;
  using Bits = std::bitset<chunk_pages>;

  struct Mapping {
    u64 first = 0;  // these three are in pages
    u64 end = 0;
    u64 offset = 0;
    dev_t device = 0;
    u64 inode = 0;
    bool is_shared = false;
    std::string name;
  };

  // Part of a file that lives in memory.
  struct Chunk {
    Bits mapped;            // by some process, in this count
    Bits resident;          // kept from count to count, for when the file cannot be opened
    bool is_exact = false;  // the file itself has told
  };
  struct MemoryFile {
    bool is_hugetlb = false;
    std::map<u64, Chunk> chunks;
    // These two are for one count. A file with no name is all the job's, with the pages that fallocate() has
    // given it and nobody has touched. Some of those may be in swap.
    bool is_mapped = false;
    std::optional<u64> allocated_bytes;
  };

  enum class Kind : u8 { ordinary, shared_memory, hugetlb };

  Kind kind_of(pid_t tid, const Mapping& mapping);
  static posix::Descriptor open_file(pid_t tid, const Mapping& mapping, bool may_search);
  void add_file(const ProcessMaps& process, const Mapping& mapping, bool is_hugetlb);
  u64 anonymous_bytes(const ProcessMaps& process, u64 first, u64 end);

  std::map<dev_t, Kind> devices_;
  dev_t anonymous_shared_device_ = 0;
  std::map<std::tuple<dev_t, u64, bool>, MemoryFile> files_;  // System V numbers its segments apart
  // By address: the private pages that are not one process's alone, which were seen once, and twice.
  std::map<u64, std::pair<Bits, Bits>> inherited_;
  u64 swapped_bytes_ = 0;  // on the whole machine
  OutsideBytes sums_;
};

}  // namespace farseal::run
