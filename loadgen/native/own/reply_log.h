// The replies to a workload file's requests, on their way from the sending thread to Python, which judges
// them.
#pragma once

#include <atomic>
#include <span>

#include "apps/protocol.h"

namespace farseal::loadgen {

// A workload file's request is an apps::Request whose `index` is the address of its bytes, and whose `count`
// is their number. They last as long as the run.
inline std::span<const u8> payload_of(const apps::Request& request) {
  return {reinterpret_cast<const u8*>(request.index), request.count};  // NOLINT(performance-no-int-to-ptr)
}

// A ring of records with one writer and one reader. farseal_loadgen/own/reply_log.py has the same layouts.
struct ReplyLog {
  // The reply follows, padded to a multiple of this header's size. An id of 0 skips to the ring's start.
  struct Record {
    u64 id;
    u32 bytes;
    u32 is_cut_short;
  };

  // Waits for the reader if there is no room, so that no reply goes unjudged. A reply may fill at most half
  // of the ring. A closed log keeps nothing.
  void keep(u64 id, std::span<const u8> reply, bool is_cut_short = false);

  u8* ring;
  u64 capacity;  // a multiple of sizeof(Record)
  // These two count bytes since the run began.
  std::atomic<u64> written;
  std::atomic<u64> read;
  std::atomic<u64> waits;
  std::atomic<bool> is_open;
};
static_assert(sizeof(ReplyLog) == 48);

}  // namespace farseal::loadgen
