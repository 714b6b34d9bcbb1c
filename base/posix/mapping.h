#pragma once

#include <optional>
#include <utility>

#include "base/bytes.h"
#include "base/posix/descriptor.h"

namespace farseal::posix {

// Owns a range of address space, which takes memory only where it is touched. Children of fork() do not
// inherit it. The factories throw on failure.
class Mapping {
 public:
  static Mapping anonymous(size_t bytes);
  // The range cannot be read or written until its owner allows that with mprotect().
  static Mapping reserved(size_t bytes);
  // Kept out of swap and core dumps.
  static Mapping secret(size_t bytes);
  // The whole of a file, or its first bytes, kept out of core dumps.
  static Mapping shared(int file);
  static Mapping shared(int file, size_t bytes);
  // Maps 2 MiB huge pages, or returns nullopt if the machine has not set enough of them aside.
  static std::optional<Mapping> huge(size_t bytes);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : range_(std::exchange(other.range_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Mapping();

  u8* data() const { return range_.data(); }
  size_t size() const { return range_.size(); }
  std::span<u8> bytes() const { return range_; }
  // Leaves the unmapping to the caller.
  u8* release() { return std::exchange(range_, {}).data(); }

 private:
  Mapping(size_t bytes, int protection, int flags, int file);

  std::span<u8> range_;
};

// Zeroed memory that another process can map. It has no name, so nothing is left behind.
Descriptor create_shared_memory(const char* purpose, size_t bytes);

}  // namespace farseal::posix
