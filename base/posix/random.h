#pragma once

#include <sys/random.h>

#include "base/posix/error.h"

namespace farseal::posix {

template <typename T>
T random_value() {
  static_assert(sizeof(T) <= 256, "getrandom() may fill less of a larger one");
  T value;
  checked(getrandom(&value, sizeof(value), 0), "get random bytes");
  return value;
}

}  // namespace farseal::posix
