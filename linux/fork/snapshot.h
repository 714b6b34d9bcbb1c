// A pager's absent pages as they were at one fork(), and the thread that gives them to the child. They share
// their sealed copies with the parent's pages until the parent writes those.
#pragma once

#include <atomic>
#include <thread>

#include "base/posix/descriptor.h"
#include "dilos/pager.h"
#include "linux/page_range.h"

namespace farseal::linux_host {

class Runtime;

class Snapshot {
 public:
  // The pager numbers the pages in a space of their own, from 2 up. The caller has the pager to itself,
  // settled.
  Snapshot(Runtime& runtime, const dilos::Exclusive& exclusive, u64 space, posix::Descriptor socket);
  // The child then stops if it needs another page.
  ~Snapshot();

  // After the fork.
  void serve();

  u64 space() const { return space_; }
  int descriptor() const { return socket_.get(); }
  // The child has ended or called exec(), and the pages have been given back.
  bool has_ended() const { return has_ended_; }

 private:
  PageNumber base() const { return space_ << dilos::page_number_bits; }
  void answer_requests();
  void read(PageRange range, u8* contents);
  void give_pages_back();

  Runtime& runtime_;
  u64 space_;
  posix::Descriptor socket_;
  std::atomic<bool> has_ended_{false};
  std::thread thread_;
};

}  // namespace farseal::linux_host
