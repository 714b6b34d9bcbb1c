#include "unikernel/memory/resizing.h"

#include "dilos/resize.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/locking.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/memory/physical.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

using launch::IdleFrames;
using launch::ResizeCall;

constexpr u64 longest_turn_ns = 5 * ns_per_millisecond;

constinit ResizeCall programs_call{};
constinit std::atomic<bool> is_program_calling;

constinit SpinLock lock;  // guards the rest
ResizeCall* call;         // that is being served
constinit Late<dilos::Resize> resize;
bool is_moving_cap;
u64 frames_to_return;
std::array<u8*, sizeof(IdleFrames::pages) / sizeof(u32)> lent;
u64 last_turn_ns;

bool is_waiting(const ResizeCall& asked) {
  return asked.posted.load(std::memory_order_acquire) != asked.served.load(std::memory_order_relaxed);
}

void begin(ResizeCall& asked) {
  call = &asked;
  const u64 pages = asked.local_bytes / page_bytes;
  frames_to_return = 0;
  if (pages < pager().cap_pages() && !reserve_smaller_cap(asked.local_bytes)) {
    asked.refusal = Text("the program has locked ", regions().locked_bytes() / kib,
                         " KiB of its memory, and local memory must be at least twice that");
    return;
  }
  is_moving_cap = asked.local_bytes > dilos::largest_local_bytes || try_reserve_frames(pages);
  if (is_moving_cap) {
    resize.construct(pager(), asked.local_bytes);
    return;
  }
  asked.refusal =
      Text("this guest has the RAM for ", most_frames() * page_bytes / mib, " MiB of local memory at most; ",
           has_launcher() ? "to grow further, start it with a larger --kernel-memory, or with the "
                            "largest --local that it will need and then shrink it"
                          : "add RAM to its machine");
}

// Only frames beyond the cap are lent, so neither the pager nor the kernel can miss them.
bool return_frames() {
  IdleFrames& idle = shared_block().idle_frames;
  if (idle.served.load(std::memory_order_acquire) != idle.posted) return false;
  put_back_idle_frames(std::span(lent).first(idle.count));
  idle.count = take_idle_frames(std::span(lent).first(std::min<u64>(lent.size(), frames_to_return)));
  if (idle.count == 0) return true;
  frames_to_return -= idle.count;
  for (size_t index = 0; index < idle.count; ++index)
    idle.pages[index] = for_rnic(lent[index]).address / page_bytes;
  ++idle.posted;
  ring_launcher(launch::idle_frames_vector);
  return false;
}

// True once the call has been served.
bool advance() {
  if (is_moving_cap) {
    if (!has_launcher()) pager().counters().remote_room_bytes.set(far_memory().free);
    if (!resize->advance()) return false;
    is_moving_cap = false;
    call->refusal = resize->refusal();
    finish_moving_cap();
    fit_host_to_cap();
    if (has_launcher() && call->refusal.empty()) frames_to_return = reserved_frames() - pager().cap_pages();
  }
  if (has_launcher() && !return_frames()) return false;
  ++std::exchange(call, nullptr)->served;
  return true;
}

template <typename Test>
void wait_until(Test test) {
  struct Holds final : adios::Condition {
    explicit Holds(Test given) : test(given) {}
    bool holds() override { return test(); }
    Test test;
  } condition(test);
  scheduler().wait_until(condition);
}

}  // namespace

// It takes as long as the threads have had since its last turn, so they keep half the core.
void poll_resize() {
  ResizeCall& launchers_call = shared_block().resize;
  if (!is_waiting(launchers_call) && !is_waiting(programs_call)) [[likely]]
    return;
  const TryLocked held(lock);
  if (!held) return;
  for (ResizeCall* asked : {&launchers_call, &programs_call}) {
    // A system call that has found room to lock more pages holds the kernel lock until it has locked them.
    if (call != nullptr || !is_waiting(*asked) || !kernel_lock.try_lock()) continue;
    begin(*asked);
    kernel_lock.unlock();
  }
  if (call == nullptr) return;
  const u64 now_ns = monotonic_ns();
  const u64 end_ns = now_ns + std::min(now_ns - std::min(now_ns, last_turn_ns), longest_turn_ns);
  for (u64 turns = 0; !advance() && monotonic_ns() < end_ns; ++turns) {
    let_mappings_change();
    spin(turns);
  }
  last_turn_ns = monotonic_ns();
}

Text resize_for_program(u64 local_bytes) {
  wait_until([] { return !is_program_calling.exchange(true); });
  programs_call.local_bytes = local_bytes;
  ++programs_call.posted;
  wait_until([] { return programs_call.served == programs_call.posted; });
  const Text refusal = programs_call.refusal;
  is_program_calling = false;
  return refusal;
}

}  // namespace farseal::kernel
