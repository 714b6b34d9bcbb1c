#include <algorithm>
#include <bit>

#include "unikernel/support/heap.h"

namespace farseal::kernel {

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(capacity_, other.capacity_);
  std::swap(failed_, other.failed_);
  return *this;
}

bool Buffer::resize(size_t bytes, bool essential) {
  if (bytes > capacity_) {
    const size_t capacity = std::bit_ceil(bytes);
    auto* larger = static_cast<u8*>(heap_allocate(capacity, essential));
    failed_ |= larger == nullptr;
    if (larger == nullptr) return false;
    std::copy_n(data_, size_, larger);
    heap_free(std::exchange(data_, larger), std::exchange(capacity_, capacity));
  }
  size_ = bytes;
  return true;
}

void Buffer::append(std::string_view more) {
  if (resize(size_ + more.size())) std::copy(more.begin(), more.end(), data_ + size_ - more.size());
}

}  // namespace farseal::kernel
