// inotify: the watches, and the queues of their events. Only what the program itself does makes an event.
#pragma once

#include "unikernel/files/inode.h"

namespace farseal::kernel {

inline constexpr u32 most_inotify_events = 16384;  // in one queue
inline constexpr u32 most_inotify_queues = 128;
inline constexpr u32 most_inotify_watches = 1 << 20;

inline size_t hash_of(const Inode& inode) {
  return reinterpret_cast<u64>(&inode) * 0x9e37'79b9'7f4a'7c15 >> 40;
}

struct InotifyEvent {
  u32 mask;
  u32 cookie = 0;
  std::string_view name = {};  // in the watched folder
  bool is_of_removed_name = false;
};

bool is_anything_watched();
void report_event(const Inode& watched, const InotifyEvent& event);
// Also ends the inode's watches.
void report_deletion(const Inode& watched);
// Every queue overflows.
void report_lost_events();

// The system calls.
i64 open_inotify(int flags);
// Checks the arguments that add_watch() will be given. Returns 0 or -errno.
i64 check_watch(const File* queue, u32 mask);
i64 add_watch(File& queue, Inode& inode, u32 mask);
i64 remove_watch(File* queue, int id);

}  // namespace farseal::kernel
