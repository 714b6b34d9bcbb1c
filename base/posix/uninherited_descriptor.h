#pragma once

#include <pthread.h>

#include <mutex>
#include <set>

#include "base/posix/descriptor.h"

namespace farseal::posix {

// Owns a descriptor that is closed in the child of a fork().
class UninheritedDescriptor {
 public:
  UninheritedDescriptor() = default;
  ~UninheritedDescriptor() { reset(); }

  int get() const { return owned_.get(); }

  void reset(Descriptor replacement = {}) {
    const std::lock_guard lock(all().mutex);
    all().numbers.erase(get());
    std::swap(owned_, replacement);
    if (get() >= 0) all().numbers.insert(get());
  }

 private:
  struct All {
    All() {
      pthread_atfork([] { all().mutex.lock(); }, [] { all().mutex.unlock(); }, close_in_child);
    }
    std::mutex mutex;
    std::set<int> numbers;
  };

  static void close_in_child() {
    for (const int number : std::exchange(all().numbers, {})) close(number);
    all().mutex.unlock();
  }

  static All& all() {
    static All& never_destroyed = *new All;
    return never_destroyed;
  }

  Descriptor owned_;
};

}  // namespace farseal::posix
