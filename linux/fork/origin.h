// What a child of fork() has of the far pages that were absent at the fork: a socket on which its parent
// gives them out as they were then.
#pragma once

#include <sys/types.h>

#include <map>
#include <vector>

#include "base/posix/descriptor.h"
#include "linux/own_heap.h"
#include "linux/page_range.h"

namespace farseal::linux_host {

// A request is a PageRange of at most so many pages, and its answer is their bytes.
inline constexpr u64 most_pages_per_request = 32;

// Both move all the bytes. False if the other end has gone.
bool send_all(int socket, std::span<const u8> bytes);
bool receive_all(int socket, std::span<u8> bytes);

// For one thread at a time.
class Origin {
 public:
  // `earlier` is the parent's own origin, if it has one. Throws.
  Origin(posix::Descriptor socket, const Origin* earlier);

  // Stops the program if the parent has gone.
  void read(PageNumber page, u8* contents);

  // The parent's bytes no longer count for these pages.
  void note_emptied(PageRange range);
  bool is_emptied(PageNumber page) const;

  int descriptor() const { return socket_.get(); }

 private:
  void ask_for(PageRange range);

  posix::Descriptor socket_;
  ino_t socket_inode_ = 0;
  PageRange cached_;
  std::vector<u8> cache_;
  OwnHeap heap_;
  std::pmr::map<PageNumber, PageNumber> emptied_{heap_.get()};  // each range's first page, by its end
};

}  // namespace farseal::linux_host
