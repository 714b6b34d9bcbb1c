#include "unikernel/machine/spinning.h"

#include <algorithm>

#include "base/counter.h"
#include "unikernel/hosted/fibers.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cores.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/shootdown.h"
#include "unikernel/machine/x86.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {

constinit CoreLock kernel_lock;

namespace {

constexpr u64 turns_per_look = 32;
constexpr u64 spin_before_dozing_ns = 100 * ns_per_microsecond;
constexpr u64 doze_ns = 30 * ns_per_microsecond;

std::array<u64, max_cores> spinning_since;

// Whatever an emulated core is waiting for may be waiting for its place on the host's CPU.
void doze_if_stuck(u64 turns) {
  const u64 now = monotonic_ns();
  u64& since = spinning_since[core_index()];
  if (turns == turns_per_look) since = now;
  if (elapsed(since, now) < spin_before_dozing_ns) return;
  const u64 alarm = alarm_deadline();
  TrapFrame* frame = set_trap_frame(nullptr);
  set_alarm(now + doze_ns);
  halt_until_interrupt();
  set_trap_frame(frame);
  set_alarm(alarm);
}

void relax(u64 turns) {
  std::atomic_signal_fence(std::memory_order_seq_cst);  // so that the caller's loop reads memory again
  if (core_count() > 1) answer_shootdowns();
  // An emulator leaves the guest for `pause`, which takes longer than the wait.
  if (!cpu_is_emulated()) return __builtin_ia32_pause();
  if (core_count() == 1 && has_launcher()) return;  // the RNIC has a core of its own
  if (turns > 0 && turns % turns_per_look == 0) doze_if_stuck(turns);
}

struct alignas(cache_line_bytes) Account {
  Counter total_ns;
  u64 turn_began_ns = 0;
  u64 frames = 0;
  u64 last_busy_turn = 0;
};

constinit std::array<Account, max_cores> accounts;

// A turn in which the NIC moved a frame was work. So was the next, which may have opened the page that came.
void relax_on_account(u64 turns) {
  Account& account = accounts[core_index()];
  const u64 frames = nic_frames();
  if (std::exchange(account.frames, frames) != frames || turns == 0) account.last_busy_turn = turns;
  const u64 idle_since_ns = turns > account.last_busy_turn + 1 ? account.turn_began_ns : monotonic_ns();
  // The rest of a page is close behind, and a doze would keep it waiting.
  if (turns == account.last_busy_turn) spinning_since[core_index()] = idle_since_ns;
  relax(turns);
  account.turn_began_ns = monotonic_ns();
  account.total_ns.set(account.total_ns.get() + elapsed(idle_since_ns, account.turn_began_ns));
}

}  // namespace

void spin(u64 turns) { has_launcher() ? relax(turns) : relax_on_account(turns); }

u64 spinning_ns() {
  u64 total = 0;
  for (const Account& account : accounts) total += account.total_ns.get();
  return total;
}

void CoreLock::wait_for_lock() {
  for (u64 turns = 0; !try_lock(); ++turns) {
    // A system call may hold this one for long. It is the first in the order, so its waiters hold no other.
    if (this == &kernel_lock) run_fibers_now_and_then();
    spin(turns);
  }
}

}  // namespace farseal::kernel
