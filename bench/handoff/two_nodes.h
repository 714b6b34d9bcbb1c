// Two admitted nodes in one process, on loopback.
#pragma once

#include "bench/temporary_folder.h"
#include "extensions/handoff/monitor.h"

namespace farseal::bench {

class TwoNodes {
 public:
  static constexpr u64 patience_ns = 30'000'000'000;

  explicit TwoNodes(const farseal_options& options) {
    const TemporaryFolder folder;
    handoff::Authority::create(folder.path);
    handoff::Authority::allow(folder.path, {});
    const handoff::Authority authority(folder.path, anywhere);
    for (const char* name : names) {
      const std::string file = folder.path + "/" + name;
      handoff::Authority::enrol(folder.path, name, file);
      monitors_.emplace_back(handoff::Monitor::Settings{authority.url(), file, anywhere, {}},
                             launch::options_from(options));
    }
  }

  handoff::Monitor& operator[](size_t index) { return monitors_[index]; }
  handoff::Monitor::Destination destination(size_t index) const {
    return {names[index], monitors_[index].url()};
  }

 private:
  static constexpr const char* anywhere = "tcp://127.0.0.1:0";
  static constexpr std::array names{"first", "second"};

  std::deque<handoff::Monitor> monitors_;
};

}  // namespace farseal::bench
