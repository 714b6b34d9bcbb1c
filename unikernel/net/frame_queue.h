#pragma once

#include "unikernel/net/frames.h"
#include "unikernel/support/heap.h"
#include "unikernel/support/list.h"

namespace farseal::kernel {

// Copies of frames that cannot leave yet. It needs the network's lock.
class FrameQueue {
 public:
  bool empty() const { return frames_.empty(); }
  size_t size() const { return frames_.size(); }
  std::span<u8> front() const { return std::span(frames_.front()->bytes).first(frames_.front()->size); }
  void pop() { delete frames_.pop_front(); }

  // The frame is lost if RAM is short, as it might be further on.
  void push(std::span<const u8> frame) {
    auto* copy = new Copy;
    if (copy == nullptr) return;
    copy->size = copy_bytes(frame, copy->bytes.data()) - copy->bytes.data();
    frames_.push_back(*copy);
  }

 private:
  struct Copy : OnHeap {
    Link<Copy> link;
    size_t size;
    Frame bytes;
  };

  List<Copy> frames_;
};

}  // namespace farseal::kernel
