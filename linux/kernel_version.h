// For behaviour of Linux that no probe can show.
#pragma once

#include <sys/utsname.h>

#include <cstdlib>
#include <utility>

namespace farseal::linux_host {

inline bool linux_is_older_than(long major, long minor) {
  utsname system{};
  uname(&system);
  char* dot = nullptr;
  const long own_major = std::strtol(system.release, &dot, 10);
  return std::pair(own_major, std::strtol(dot + 1, nullptr, 10)) < std::pair(major, minor);
}

}  // namespace farseal::linux_host
