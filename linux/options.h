#pragma once

#include <cstring>

#include "farseal.h"
#include "posix/error.h"

namespace farseal::linux_host {

// A program built against an earlier header has a shorter struct.
inline farseal_options with_later_fields(const farseal_options& given) {
  if (given.struct_size != sizeof(farseal_options) &&
      given.struct_size != offsetof(farseal_options, memnodes) &&
      given.struct_size != offsetof(farseal_options, allocation))
    posix::fail("the options did not start as FARSEAL_OPTIONS_INIT, or are those of a later release");
  farseal_options whole = FARSEAL_OPTIONS_INIT;
  std::memcpy(&whole, &given, given.struct_size);
  return whole;
}

}  // namespace farseal::linux_host
