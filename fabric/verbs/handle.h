// Ownership of rdma-core's objects, and its two ways of reporting an error.
#pragma once

#include <unistd.h>

#include <memory>

#include "base/posix/error.h"

namespace farseal::verbs {

// A child of fork() shares its parent's objects in the kernel and the NIC, so it must leave them alone.
template <auto destroy>
class Destroyer {
 public:
  bool in_owner() const { return getpid() == owner_; }
  void operator()(auto* object) const {
    if (in_owner()) destroy(object);
  }

 private:
  pid_t owner_ = getpid();
};

template <typename Object, auto destroy>
using Handle = std::unique_ptr<Object, Destroyer<destroy>>;

// Passes on a new object, or throws "cannot <action>: <errno>".
template <typename Object, typename... Parts>
Object* created(Object* object, const Parts&... action) {
  posix::checked(object == nullptr ? -1 : 0, action...);
  return object;
}

// The same for an object that pins memory, which counts against the locked-memory limit.
template <typename Object, typename... Parts>
Object* pinned(Object* object, const Parts&... action) {
  if (object == nullptr && (errno == ENOMEM || errno == EPERM)) {
    posix::fail("cannot ", action..., ": ", std::strerror(errno),
                " (raise `ulimit -l`, or LimitMEMLOCK= under systemd)");
  }
  return created(object, action...);
}

// For a call that returns an error number.
template <typename... Parts>
void require_success(int error, const Parts&... action) {
  if (error != 0) posix::fail("cannot ", action..., ": ", std::strerror(error));
}

}  // namespace farseal::verbs
