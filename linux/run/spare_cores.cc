#include "linux/run/spare_cores.h"

#include <fstream>
#include <sstream>

namespace farseal::run {
namespace {

// Linux gives idle time in hundredths of a second.
constexpr u64 ns_per_tick = 10'000'000;
constexpr u64 period_ns = 8 * ns_per_tick;

// Nothing unless that is the id of a process, and not only of a thread.
std::optional<u64> cpu_time_ns(pid_t pid) {
  clockid_t clock = 0;
  timespec used{};
  if (pid == 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
    return std::nullopt;
  return used.tv_sec * u64{1'000'000'000} + used.tv_nsec;
}

}  // namespace

void SpareCores::review(JobHost& job, u64 now_ns) {
  const bool has_rested = now_ns - std::exchange(reviewed_ns_, now_ns) >= period_ns;
  if (now_ns - read_ns_ < period_ns) return;
  const u64 elapsed_ns = now_ns - std::exchange(read_ns_, now_ns);
  const std::optional<u64> idle = idle_ns();
  if (!idle) return;

  u64 spare_ns = *idle - std::min(*idle, idle_ns_);
  const auto before = std::exchange(used_ns_, {});
  const auto add = [&](pid_t pid) {
    const std::optional<u64> used = cpu_time_ns(pid);
    const auto earlier = before.find(pid);
    if (used)
      spare_ns += (used_ns_[pid] = *used) - std::min(*used, earlier != before.end() ? earlier->second : 0);
    return used.has_value();
  };
  add(getpid());
  job.for_each_space([&](const Space& space) {
    add(space.agent_pid());
    for (const pid_t thread : space.threads) {
      if (add(thread)) break;
    }
  });
  idle_ns_ = *idle;
  if (!has_rested) has_second_ = spare_ns > elapsed_ns / 2 * 3;
}

std::optional<u64> SpareCores::idle_ns() const {
  std::optional<u64> sum;
  std::ifstream file("/proc/stat");
  for (std::string line; std::getline(file, line) && line.starts_with("cpu");) {
    std::istringstream fields(line.substr(3));
    u64 cpu = 0;
    std::array<u64, 5> ticks{};  // user, nice, system, idle, and idle while waiting for a disk
    if (line.starts_with("cpu ") || !(fields >> cpu) || cpu >= CPU_SETSIZE || !CPU_ISSET(cpu, &ours_))
      continue;
    for (u64& count : ticks) fields >> count;
    sum = sum.value_or(0) + (ticks[3] + ticks[4]) * ns_per_tick;
  }
  return sum;
}

}  // namespace farseal::run
