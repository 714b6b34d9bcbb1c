#pragma once

#include <cstring>

#include "base/posix/mapping.h"

namespace farseal::fabric {

// Bytes on their way to or from a socket. It starts over whenever it is empty, so light use stays in the
// cache.
class StreamBuffer {
 public:
  explicit StreamBuffer(size_t bytes) : memory_(posix::Mapping::anonymous(bytes)) {}

  std::span<const u8> held() const { return memory_.bytes().subspan(start_, end_ - start_); }
  void consume(size_t bytes) {
    start_ += bytes;
    if (start_ == end_) start_ = end_ = 0;
  }

  // At least `wanted` bytes, if the buffer can hold that many more.
  std::span<u8> room(size_t wanted) {
    if (memory_.size() - end_ < wanted) {
      std::memmove(memory_.data(), held().data(), held().size());
      end_ -= std::exchange(start_, 0);
    }
    return memory_.bytes().subspan(end_);
  }
  void commit(size_t bytes) { end_ += bytes; }

  void append(std::span<const u8> bytes) {
    std::memcpy(room(bytes.size()).data(), bytes.data(), bytes.size());
    commit(bytes.size());
  }

  // Needs that many bytes held.
  template <typename T>
  T peek() const {
    T value;
    std::memcpy(&value, held().data(), sizeof(value));
    return value;
  }

 private:
  posix::Mapping memory_;
  size_t start_ = 0;
  size_t end_ = 0;
};

}  // namespace farseal::fabric
