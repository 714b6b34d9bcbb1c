// The kernel's own objects and buffers, which are never far. Any core may call this at any time.
#pragma once

#include <string_view>
#include <utility>

#include "base/text.h"

namespace farseal::kernel {

// Not zeroed; aligned to its size, up to a page. Null when RAM is short, unless the caller cannot do without:
// then it comes from the reserve, or the kernel stops.
void* heap_allocate(size_t bytes, bool essential = false);
void heap_free(void* memory, size_t bytes);

// `new` gives null when RAM is short.
struct OnHeap {
  // NOLINTNEXTLINE(misc-new-delete-overloads): the heap keeps no sizes, so only the sized form will do
  static void* operator new(size_t bytes) noexcept { return heap_allocate(bytes); }
  static void operator delete(void* memory, size_t bytes) { heap_free(memory, bytes); }
};

// Bytes on the heap. A failed allocation leaves it as it was, and is remembered.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes) { resize(bytes); }
  explicit Buffer(std::string_view text) { append(text); }
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer() { heap_free(data_, capacity_); }

  bool failed() const { return failed_; }
  size_t size() const { return size_; }
  u8* data() const { return data_; }
  std::span<u8> bytes() const { return {data_, size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }
  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_), size_ / sizeof(T)};
  }

  bool resize(size_t bytes, bool essential = false);
  void append(std::string_view more);
  template <typename... Parts>
  void print(const Parts&... parts) {
    append(Text(parts...).view());
  }

 private:
  u8* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
  bool failed_ = false;
};

}  // namespace farseal::kernel
