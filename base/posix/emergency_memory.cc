#include "base/posix/emergency_memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <chrono>
#include <fstream>

#include "base/posix/mapping.h"
#include "base/posix/threads.h"

namespace farseal::posix {
namespace {

constexpr size_t step_bytes = 256 * kib;
constexpr size_t step_count = 64;
constexpr std::chrono::milliseconds tick{100};
constexpr int drop_though_locked = 24;  // MADV_DONTNEED_LOCKED

class Reserve {
 public:
  Reserve() { madvise(steps_.data(), steps_.size(), MADV_NOHUGEPAGE); }

  // Allocates a page each tick, and so sticks whenever the other threads would. It also fills the reserve
  // again, unless that would take what they need.
  [[noreturn]] void probe() {
    for (;; std::this_thread::sleep_for(tick)) {
      ++probes_;
      madvise(probed_.data(), page_bytes, drop_though_locked);
      touch(probed_.bytes());
      if (size_t freed = freed_; freed != 0 && is_memory_plentiful()) {
        touch(steps_.bytes().subspan((freed - 1) * step_bytes, step_bytes));
        freed_.compare_exchange_strong(freed, freed - 1);
      }
      ++probes_;
    }
  }

  [[noreturn]] void relieve() {
    // It must be able to interrupt a real-time thread that is looping in the kernel's allocator.
    const sched_param above_the_others{.sched_priority = 2};
    sched_setscheduler(0, SCHED_RR, &above_the_others);
    for (u64 earlier = 0;; std::this_thread::sleep_for(tick)) {
      const u64 now = probes_;
      if (std::exchange(earlier, now) != now || now % 2 == 0 || freed_ == step_count) continue;
      madvise(steps_.data(), ++freed_ * step_bytes, drop_though_locked);
    }
  }

 private:
  static void touch(std::span<volatile u8> range) {
    for (size_t at = 0; at < range.size(); at += page_bytes) range[at] = 1;
  }

  static bool is_memory_plentiful() {
    u64 kernels_reserve_kib = 0;
    std::ifstream("/proc/sys/vm/min_free_kbytes") >> kernels_reserve_kib;
    struct sysinfo memory {};
    return sysinfo(&memory) == 0 && memory.freeram * memory.mem_unit > kernels_reserve_kib * kib * 3 / 2;
  }

  Mapping steps_ = Mapping::anonymous(step_count * step_bytes);
  Mapping probed_ = Mapping::anonymous(page_bytes);
  std::atomic<u64> probes_{0};    // odd while one is under way
  std::atomic<size_t> freed_{0};  // how many of the first steps
};

}  // namespace

void keep_emergency_memory() {
  static Reserve* reserve = nullptr;  // never destroyed, since its threads run on
  if (reserve != nullptr) return;
  reserve = new Reserve;
  start_quiet_thread("farseal-probe", [] { reserve->probe(); }).detach();
  start_quiet_thread("farseal-relief", [] { reserve->relieve(); }).detach();
}

}  // namespace farseal::posix
