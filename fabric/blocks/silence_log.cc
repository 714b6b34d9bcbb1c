#include "fabric/blocks/silence_log.h"

#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::fabric {
namespace {

// Silence is measured by counting periodic checks and not by the clock, so that a process that was itself
// stopped does not blame the node.
constexpr u64 look_every_ns = 250'000'000;
constexpr u64 looks_before_message = 3;

}  // namespace

SilenceLog::SilenceLog(std::string url, u64 wait_ns)
    : url_(std::move(url)),
      wait_ns_(wait_ns),
      thread_(posix::start_quiet_thread("farseal-silence", [this] { watch(); })) {}

SilenceLog::~SilenceLog() {
  stop();
  thread_.join();
}

void SilenceLog::watch() const {
  u64 last_phase = 0;
  u64 silent_looks = 0;
  while (!stopping_.wait(look_every_ns)) {
    const u64 now = phase();
    if (now != std::exchange(last_phase, now)) {
      if (silent_looks >= looks_before_message) posix::log("memory node ", url_, " is back");
      silent_looks = 0;
    } else if (now % 2 == 1 && ++silent_looks == looks_before_message) {
      posix::log("memory node ", url_, " is silent, and has the only copy of our blocks; waiting up to ",
                 wait_ns_ / 1'000'000, " ms for it");
    }
  }
}

}  // namespace farseal::fabric
