#pragma once

#include <memory>

#include "bench/child.h"

namespace farseal::bench {

// A case whose samples are taken in a child process, by the function that `prepare` returns there. The child
// sleeps between samples and ends with its parent.
inline Case in_subprocess(const std::string& name, const std::string& unit,
                          const std::function<std::function<double()>()>& prepare) {
  const auto child = std::make_shared<posix::Descriptor>(start_child([&](int socket) {
    const std::function<double()> sample = prepare();
    for (double value = 0; read(socket, &value, sizeof(value)) > 0;) {
      value = sample();
      send(socket, &value, sizeof(value), MSG_NOSIGNAL);
    }
  }));
  const auto sample = [name, child] {
    usleep(5000);  // until the last case's RNIC has stopped polling
    double value = 0;
    if (send(child->get(), &value, sizeof(value), MSG_NOSIGNAL) < 0 ||
        read(child->get(), &value, sizeof(value)) <= 0)
      posix::fail("the ", name, " case failed");
    return value;
  };
  sample();  // so that one child prepares at a time
  return {name, unit, sample};
}

}  // namespace farseal::bench
