// The kernel's way into the program's memory. Any of these may yield, to wait for a far page, and fails where
// the program itself would have had a signal.
#pragma once

#include <cerrno>
#include <optional>

#include "unikernel/support/heap.h"

namespace farseal::kernel {

// The byte's place in its frame, which holds until this core next waits for anything; or null.
u8* reach(u64 address, bool writing);

[[nodiscard]] bool copy_from_program(void* destination, u64 source, size_t bytes);
[[nodiscard]] bool copy_to_program(u64 destination, const void* source, size_t bytes);
// Appends a string without its terminator. Returns 0, or -errno: ENAMETOOLONG if `text` would pass `limit`.
i64 append_string(Buffer& text, u64 source, size_t limit);

// For a structure that grows from release to release: `known` is zeros, and what the program gives beyond it
// must be too. Returns 0 or -errno.
i64 read_extensible(std::span<u8> known, u64 source, u64 bytes);

template <typename T>
std::optional<T> read_program(u64 address) {
  T value{};
  return copy_from_program(&value, address, sizeof(value)) ? std::optional(value) : std::nullopt;
}

template <typename T>
[[nodiscard]] bool write_program(u64 address, const T& value) {
  return copy_to_program(address, &value, sizeof(value));
}

// For a call whose result is one structure.
template <typename T>
i64 reply_with(u64 address, const T& value) {
  return write_program(address, value) ? 0 : -EFAULT;
}

// The same, where a null pointer declines it.
template <typename T>
i64 offer(u64 address, const T& value) {
  return address != 0 ? reply_with(address, value) : 0;
}

}  // namespace farseal::kernel
