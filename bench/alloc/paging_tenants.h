// Six programs that page to one node. Each grows, frees nine tenths in runs of a few MiB, and grows again.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::bench {

class PagingTenants {
 public:
  static constexpr size_t count = 6;
  static constexpr u64 peak_bytes = 112 * mib;  // of each

  // It forks them, so the process must have no other thread yet. They end with it.
  explicit PagingTenants(const char* allocation);

  void connect(const std::string& url);
  // One round of freeing, checking the rest, and growing.
  void start_round();
  // False if the round goes on after so long.
  bool await_round(int milliseconds);

  u64 used_bytes() const;  // on the node
  u64 pages_touched() const;

 private:
  struct Progress {
    std::atomic<u64> used_bytes;
    std::atomic<u64> pages_touched;
  };

  static void be_a_tenant(int socket, const char* allocation, size_t seed, Progress& progress);

  std::span<Progress> progress_;
  std::vector<posix::Descriptor> sockets_;
  size_t finished_ = 0;
};

}  // namespace farseal::bench
