#include "linux/stop.h"

#include <unistd.h>

#include <atomic>
#include <cstring>

#include "farseal.h"
#include "linux/stats_file.h"
#include "posix/log.h"

namespace farseal::linux_host {

void stop_program(const Text& cause) {
  static std::atomic<bool> stopping{false};
  while (stopping.exchange(true)) pause();  // the first cause is the one to report

  posix::log(cause);
  StatsFile::write_all();
  _exit(FARSEAL_EXIT_STOPPED);
}

void stop_program(const char* action, i64 result) {
  const char* reason = strerrordesc_np(static_cast<int>(-result));
  stop_program(Text("cannot ", action, ": ", reason != nullptr ? reason : "unknown error"));
}

}  // namespace farseal::linux_host
