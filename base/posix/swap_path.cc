#include "base/posix/swap_path.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include "base/bytes.h"
#include "base/posix/descriptor.h"
#include "base/posix/emergency_memory.h"
#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"

namespace farseal::posix {
namespace {

constexpr size_t stack_bytes = 256 * kib;
// What the heap has in hand for new connections and their buffers.
constexpr size_t spare_heap_bytes = 8 * mib;
constexpr unsigned starts_no_io = 0x80000;  // PF_MEMALLOC_NOIO, among the flags in /proc/PID/stat

// True also of a thread that has ended.
bool is_io_flusher(const std::filesystem::path& task) {
  std::string line;
  if (!std::getline(std::ifstream(task / "stat"), line)) return true;
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  for (int number = 3; number <= 9; ++number) fields >> field;
  return (std::stoul(field) & starts_no_io) != 0;
}

// A thread can set the flag only for itself and the threads that it starts, so each is sent a signal. SIGSYS
// is one that no thread of ours blocks.
void make_io_flushers() {
  checked(prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0), "become an I/O flusher, which takes CAP_SYS_RESOURCE");
  struct sigaction action {};
  struct sigaction previous {};
  action.sa_handler = [](int) { raw_syscall(SYS_prctl, PR_SET_IO_FLUSHER, 1, 0, 0, 0); };
  action.sa_flags = SA_RESTART;
  sigaction(SIGSYS, &action, &previous);

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (bool signalled = true; std::exchange(signalled, false);) {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      if (is_io_flusher(task)) continue;
      signalled = true;
      tgkill(getpid(), std::stoi(task.path().filename()), SIGSYS);
      while (!is_io_flusher(task)) {
        // The handler stays, since the signal may still arrive.
        if (std::chrono::steady_clock::now() > deadline) fail("a thread did not become an I/O flusher");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
  }
  sigaction(SIGSYS, &previous, nullptr);
}

// Those that are locked already are left out, since some are to stay sparse.
std::vector<std::span<u8>> unlocked_mappings() {
  std::vector<std::span<u8>> found;
  std::ifstream listing("/proc/self/smaps");
  for (std::string line; std::getline(listing, line);) {
    uintptr_t start = 0;
    uintptr_t end = 0;
    if (std::sscanf(line.c_str(), "%lx-%lx ", &start, &end) == 2) {
      found.emplace_back(reinterpret_cast<u8*>(start), end - start);
    } else if (line.starts_with("VmFlags:") && line.find(" lo") != std::string::npos) {
      found.pop_back();
    }
  }
  return found;
}

void lock_memory() {
  const std::vector<std::span<u8>> unlocked = unlocked_mappings();
  checked(mlockall(MCL_CURRENT | MCL_ONFAULT), "lock this process in memory");
  checked(mlockall(MCL_FUTURE), "lock this process in memory");
  // Other errors come from guard pages and the like, which can never be brought in.
  for (const std::span<u8> range : unlocked)
    if (mlock(range.data(), range.size()) != 0 && errno == EAGAIN) fail("too little memory is free to lock");
}

// A real-time thread may allocate a part of the memory that the kernel keeps from all ordinary ones.
void make_real_time() {
  const sched_param lowest{.sched_priority = 1};
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const pid_t thread = std::stoi(task.path().filename());
    if (sched_getscheduler(thread) == SCHED_RR || sched_setscheduler(thread, SCHED_RR, &lowest) == 0)
      continue;
    if (errno != ESRCH)
      fail("cannot take a real-time priority, which takes CAP_SYS_NICE: ", std::strerror(errno));
  }
}

void grow_heap() {
  void* volatile spare = std::malloc(spare_heap_bytes);  // volatile, or the compiler would drop both calls
  std::free(spare);
}

}  // namespace

void limit_stacks_and_heap() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);

  // One heap, which never shrinks, so that what is freed is used again without a call to the kernel.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
}

void lock_when_touched(std::span<u8> range) {
  checked(mlock2(range.data(), range.size(), MLOCK_ONFAULT), "lock this process in memory");
}

bool spare_from_oom_killer() {
  const Descriptor score(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  return write(score.get(), "-1000", 5) > 0;
}

void join_swap_path() {
  make_io_flushers();
  grow_heap();
  lock_memory();
  make_real_time();
  keep_emergency_memory();
  if (!spare_from_oom_killer()) fail("cannot keep the OOM killer away: ", std::strerror(errno));
}

}  // namespace farseal::posix
