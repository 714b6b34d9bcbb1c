#pragma once

#include <sched.h>

#include <vector>

#include "base/posix/threads.h"

namespace farseal::bench {

inline const std::vector<int>& cpus_at_start() {
  static const std::vector<int> cpus = [] {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof(allowed), &allowed);
    std::vector<int> found;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) found.push_back(cpu);
    }
    return found;
  }();
  return cpus;
}

// Gives what `make` starts (an RNIC, a memory node) and the caller a core each, where there are two. A new
// thread inherits its parent's core.
template <typename Make>
auto with_server_on_its_own_core(Make make) {
  const std::vector<int>& cpus = cpus_at_start();
  posix::pin_thread(pthread_self(), cpus.front());
  auto made = make();
  posix::pin_thread(pthread_self(), cpus.back());
  return made;
}

// Lets the last case's RNIC fall asleep.
inline void let_cores_settle() { std::this_thread::sleep_for(std::chrono::milliseconds(4)); }

}  // namespace farseal::bench
