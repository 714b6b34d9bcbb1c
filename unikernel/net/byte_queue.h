#pragma once

#include "unikernel/files/transfer.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

// Bytes on their way between two sockets of this machine. It holds RAM only for what is in it.
//
// take() and give() may wait for the program's pages. So a writer fills a queue of its own and then appends
// it, and readers take turns.
class ByteQueue {
 public:
  ByteQueue() = default;
  ByteQueue(const ByteQueue&) = delete;
  ByteQueue& operator=(const ByteQueue&) = delete;
  ~ByteQueue() { drop(size_); }

  // What a writer may queue: all that it wants only while the queues together hold little, so that many slow
  // readers do not use up the kernel's RAM.
  static size_t allowance(size_t wanted_bytes, size_t sure_bytes);

  size_t size() const { return size_; }

  // Fills an empty queue. Returns 0, or -errno with nothing taken.
  i64 take(Transfer& transfer, size_t bytes);
  // The same for a stream: if RAM is short, it takes fewer bytes.
  i64 take_some(Transfer& transfer, size_t bytes);
  // Empties `more`.
  void append(ByteQueue& more);
  // Gives its first bytes, and keeps them. False, with nothing given, if the program's memory is no good.
  [[nodiscard]] bool give(Transfer& transfer, size_t bytes) const;
  void drop(size_t bytes);

 private:
  // Its bytes follow it.
  struct Chunk {
    u8* bytes() { return reinterpret_cast<u8*>(this + 1); }

    Link<Chunk> link;
    u16 capacity;
    u16 start;
    u16 end;
  };

  List<Chunk> chunks_;
  size_t size_ = 0;
};

}  // namespace farseal::kernel
