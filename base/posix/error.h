// Set-up failures on Linux are exceptions whose text is ready for the user.
#pragma once

#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "base/text.h"

namespace farseal::posix {

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(BoundedText<1024>(parts...).c_str());
}

// Passes on a system call's result, or throws "cannot <action>: <errno>".
template <typename Result, typename... Parts>
Result checked(Result result, const Parts&... action) {
  if (result < 0) fail("cannot ", action..., ": ", std::strerror(errno));
  return result;
}

// For the boundary to C callers: or_error() returns the result of `body`. If `body` throws, it returns
// `failure` and keeps the exception's message in last_error.
inline thread_local BoundedText<1024> last_error;

template <typename Result, typename Body>
Result or_error(Result failure, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    last_error = BoundedText<1024>(error.what());
    return failure;
  }
}

}  // namespace farseal::posix
