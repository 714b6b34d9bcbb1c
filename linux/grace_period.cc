#include "linux/grace_period.h"

#include <dirent.h>
#include <fcntl.h>

#include <cstdio>
#include <cstring>

namespace farseal::linux_host {

void GracePeriod::advance(const std::pmr::deque<FaultMessages::Fault>& faults) {
  if (ended_ == started_) {
    if (!list_threads()) return;
    ++started_;
  }
  std::erase_if(awaited_, [&](Thread& thread) {
    return thread.id == gettid() ||
           std::ranges::count(faults, thread.id, &FaultMessages::Fault::thread) > 0 || has_moved_on(thread);
  });
  if (awaited_.empty()) ended_ = started_;
}

// opendir() would call malloc().
bool GracePeriod::list_threads() {
  awaited_.clear();
  const posix::Descriptor folder(open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 4096> listing{};
  ssize_t bytes = 0;
  while ((bytes = getdents64(folder.get(), listing.data(), listing.size())) > 0) {
    for (const char* at = listing.data(); at < listing.data() + bytes;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(at);
      if (entry.d_name[0] != '.')
        awaited_.push_back({static_cast<pid_t>(std::strtol(entry.d_name, nullptr, 10)), {}});
      at += entry.d_reclen;
    }
  }
  return bytes == 0;
}

bool GracePeriod::has_moved_on(Thread& thread) {
  const posix::Descriptor file(
      open(Text("/proc/self/task/", thread.id, "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) return errno == ENOENT;
  std::array<char, 512> line{};
  if (read(file.get(), line.data(), line.size() - 1) < 0) return errno == ESRCH;
  const char* after_name = std::strrchr(line.data(), ')');
  char state = 0;
  u64 user_ticks = 0;
  if (after_name == nullptr ||
      std::sscanf(after_name, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lu", &state, &user_ticks) != 2)
    return false;
  if (!thread.user_ticks) thread.user_ticks = user_ticks;
  // Two ticks, since Linux rounds.
  return (state != 'R' && state != 'D') || user_ticks >= *thread.user_ticks + 2;
}

}  // namespace farseal::linux_host
