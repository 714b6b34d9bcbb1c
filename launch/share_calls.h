// How a guest asks its launcher for the files of a --share. The launcher trusts nothing that it reads here.
//
// The guest never sends a path. It holds numbered handles, and gets each from a folder's by a single name.
#pragma once

#include <sys/stat.h>

#include <array>
#include <atomic>

#include "base/bytes.h"

namespace farseal::launch {

// Each is followed by the fields that it uses beside `handle`, and by its result if that is not 0. "Status"
// is the reply's. Flags and modes are those of Linux's call for the same thing.
enum class ShareOperation : u32 {
  close_only,
  // `handle` is a share's index. A handle and status. The data is its place, ended by a zero.
  mount,
  // name. A handle, which only names the file, and status. A link is not followed: the data is its target,
  // and the reply's `offset` that target's length.
  look_up,
  // length: a count. The data is that many ShareNames, to look up one after another for as long as each is a
  // folder. How many were; the data is a FoundFolder for each.
  descend,
  describe,  // Status
  locate,    // The length of the data, which is its path in its share, with a slash after each name
  describe_file_system,  // The data is a struct statfs
  check_access,          // mode
  open,                  // flags: an access mode. An open handle
  create,                // name, flags, mode. As look_up, and the reply's `opened`. With O_TMPFILE, no name
  make_folder,           // name, mode. As look_up
  make_link,             // name, length; the data is its target. As look_up
  link,                  // name, other: the file
  remove,                // name, flags
  rename,                // name, other, other_name, flags
  change_mode,           // mode
  change_times,          // times
  resize,                // length
  sync_file_system,
  // The rest need an open handle.
  list,   // offset, length. The length of the data, which is getdents64()'s
  read,   // offset, length. The length of the data
  write,  // offset, length, flags: pwritev2()'s. A count; the reply's `offset` is where it ended
  // offset, length. The data is whole pages, each as it came and then as it is now. Writes the bytes that
  // differ, as far as the file goes.
  write_back,
  allocate,    // offset, length, mode
  seek,        // offset, flags: SEEK_END, SEEK_DATA or SEEK_HOLE. An offset
  sync,        // flags: O_SYNC or O_DSYNC
  lock_file,   // flags: flock()'s. It never waits
  lock_range,  // offset, length, flags: a lock's type. It belongs to the handle, and never waits
  test_range,  // The same. The data is a struct flock
};

using ShareName = std::array<char, 256>;  // ends in a zero

struct FoundFolder {
  u32 handle;
  struct stat status;
};
inline constexpr size_t longest_descent = 24;

struct ShareRequest {
  ShareOperation operation;
  u32 handle;
  u32 other;
  int flags;
  u32 mode;
  u64 offset;
  u64 length;
  std::array<timespec, 2> times;
  ShareName name;
  ShareName other_name;
  // With any operation, handles to close first.
  u32 closing_count;
  std::array<u32, 32> closing;
};

struct ShareReply {
  i64 result;  // or -errno
  u32 opened;
  u64 offset;
  struct stat status;
};

struct alignas(cache_line_bytes) ShareCall {
  // The guest makes it `posted`, and rings. The launcher makes it `taken`, and then `served`.
  enum class State : u32 { served, posted, taken };
  static constexpr size_t data_bytes = 64 * kib;

  std::atomic<State> state;
  ShareRequest request;
  ShareReply reply;
  alignas(cache_line_bytes) std::array<u8, data_bytes> data;
};

// A mapped page with stores that the host has yet to get. However the guest ends, the launcher then writes
// it.
struct UnwrittenPage {
  // In the file behind the guest's RAM: the page as it came, and as it is now.
  std::array<u64, 2> frames;
  u64 offset;
  u32 handle;
  std::atomic<u32> is_in_use;  // set last
};

struct ShareChannel {
  static constexpr size_t most_shares = 64;
  static constexpr size_t call_count = 16;

  u32 share_count;
  u64 read_only_shares;  // a bit for each
  u64 cache_bytes;       // of the guest's RAM, for mapped pages
  // The launcher's own.
  u32 user;
  u32 group;
  u32 creation_mask;
  // The guest's table of UnwrittenPage, in the file behind its RAM.
  u64 unwritten_table;
  u64 unwritten_count;
  std::array<ShareCall, call_count> calls;
};

}  // namespace farseal::launch
