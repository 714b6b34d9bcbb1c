// The kernel's way into the program's memory. Any of these may yield, to wait for a far page, and is false
// where the program itself would have had a segmentation fault.
#pragma once

#include <sys/mman.h>

#include <optional>

#include "base/bytes.h"

namespace farseal::kernel {

// `access` is one PROT_ flag. The page may have gone again by the time that this returns.
[[nodiscard]] bool fault_in(u64 address, int access);

[[nodiscard]] bool copy_from_program(void* destination, u64 source, size_t bytes);
[[nodiscard]] bool copy_to_program(u64 destination, const void* source, size_t bytes);

template <typename T>
std::optional<T> read_program(u64 address) {
  T value{};
  return copy_from_program(&value, address, sizeof(value)) ? std::optional(value) : std::nullopt;
}

template <typename T>
[[nodiscard]] bool write_program(u64 address, const T& value) {
  return copy_to_program(address, &value, sizeof(value));
}

}  // namespace farseal::kernel
