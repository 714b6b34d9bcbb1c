#include "disk/swapoff_watch.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <thread>

#include "base/posix/clock.h"
#include "base/posix/descriptor.h"
#include "base/posix/log.h"

namespace farseal::disk {
namespace {

constexpr u64 ns_between_warnings = 60'000'000'000;

// The start of a file of /proc/PID.
Text start_of(int proc, const char* pid, const char* name) {
  const posix::Descriptor file(openat(proc, Text(pid, "/", name).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 200> bytes{};
  return read(file.get(), bytes.data(), bytes.size() - 1) > 0 ? Text(bytes.data()) : Text();
}

// Linux tells a device nothing of a swapoff, and /proc/meminfo shows none while the device is full.
bool is_swapoff(int proc, const char* pid) {
  struct stat folder {};
  if (*pid < '1' || *pid > '9' || fstatat(proc, pid, &folder, 0) != 0 || folder.st_uid != 0) return false;
  if (start_of(proc, pid, "comm").view() != "swapoff\n") return false;
  const Text status = start_of(proc, pid, "status");
  const auto has = [&](std::string_view line) { return status.view().find(line) != std::string_view::npos; };
  // At a shutdown init turns swap off after the network, and so would wait in vain.
  const bool ends_the_machine = has("\nPPid:\t1\n") && access("/run/nologin", F_OK) == 0;
  return !has("\nState:\tZ") && !ends_the_machine;
}

bool is_swapoff_running() {
  const posix::Descriptor proc(open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, page_bytes> entries{};
  for (ssize_t bytes = 0; (bytes = getdents64(proc.get(), entries.data(), entries.size())) > 0;) {
    for (ssize_t at = 0; at < bytes;) {
      const auto& entry = reinterpret_cast<const dirent64&>(entries[at]);
      if (is_swapoff(proc.get(), entry.d_name)) return true;
      at += entry.d_reclen;
    }
  }
  return false;
}

}  // namespace

bool insist_during_swapoff(const char* give_up, const Text& cause) {
  if (access(give_up, F_OK) == 0 || !is_swapoff_running()) return false;
  static constinit std::atomic<u64> next_warning_ns{0};
  const u64 now_ns = posix::monotonic_ns();
  if (u64 due_ns = next_warning_ns;
      now_ns >= due_ns && next_warning_ns.compare_exchange_strong(due_ns, now_ns + ns_between_warnings)) {
    posix::log("warning: swapoff waits for pages, unless `farseal swap off --force` gives them up: ", cause);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  return true;
}

}  // namespace farseal::disk
