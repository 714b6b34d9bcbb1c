#include "linux/fault_signal.h"

#include <ucontext.h>

#include <cerrno>

#include "linux/chained_signal.h"
#include "linux/evictor.h"
#include "linux/region_map.h"
#include "linux/signal_return.h"
#include "linux/spare_memory.h"
#include "linux/thread_state.h"

namespace farseal::linux_host {
namespace {

constexpr greg_t fault_was_a_write = 2;  // in the x86 error code

// Losing a race with another thread's fetch explains a few faults in a row on a resident page, not this many.
constexpr u32 most_futile_faults = 1000;

constexpr size_t least_stack_bytes = 20 * kib;

constinit std::atomic<bool> masks_differ{false};

struct Access {
  dilos::Pager& pager;
  PageNumber page;
  bool writing;
  bool may_yield;
  dilos::PageSpan zeros;
};

void serve(const Access& access) {
  ThreadState& thread = this_thread;
  dilos::Pager& pager = access.pager;
  dilos::Fault fault{.page = access.page,
                     .writing = access.writing,
                     .lane = thread.lane_in(pager),
                     .thread = thread.id,
                     .may_prefetch = true,
                     .zeros = access.zeros};
  if (thread.scheduler_pager == &pager) {
    thread.scheduler->handle_fault(fault, access.may_yield && thread.locks_held == 0);
  } else if (!pager.begin(fault) && !pager.advance(fault)) {
    for (u64 turns = 0; pager.poll(fault.lane), !pager.advance(fault); ++turns) {
      if (!thread.wait.wait(pager, {fault.lane, true}, turns)) pager.platform().relax(turns);
    }
  }

  const bool repeated =
      fault.was_resident && std::exchange(thread.last_futile_page, access.page) == access.page;
  thread.futile_faults = repeated ? thread.futile_faults + 1 : 0;
  if (thread.futile_faults == most_futile_faults) report_lost_page(access.page);
}

// For an alternate stack as small as Rust's. Every signal is blocked meanwhile, since Linux would take the
// alternate stack for unused.
[[gnu::noinline]] void serve_on_spare_stack(const Access& access) {
  const SpareMemory stack;
  auto& [back, there] = *new (stack.data()) std::pair<ucontext_t, ucontext_t>;
  getcontext(&there);
  sigfillset(&there.uc_sigmask);
  there.uc_stack = {stack.data() + 2 * page_bytes, 0, stack.size() - 2 * page_bytes};
  there.uc_link = &back;
  makecontext(&there, reinterpret_cast<void (*)()>(&serve), 1, &access);
  swapcontext(&back, &there);
}

// A worker already blocks every signal that this handler does, so a unithread has no mask to put back, unless
// one of them has faulted under a mask of its own.
void on_sigbus(int /*number*/, siginfo_t* info, void* erased) {
  const auto& context = *static_cast<ucontext_t*>(erased);
  const bool is_unithread = this_thread.scheduler != nullptr;
  if (is_unithread && context.uc_sigmask.__val[0] != this_thread.workers_signal_mask) masks_differ = true;
  if (!serve_fault_signal(*info, erased)) return fault_signal.pass_on(info, erased);
  if (is_unithread && !masks_differ && !room_on_alternate_stack(erased)) resume_without_sigreturn(context);
}

}  // namespace

// The signal frame holds the vector registers and lies below the red zone, so this may yield.
bool serve_fault_signal(const siginfo_t& info, void* context) {
  const auto address = reinterpret_cast<u64>(info.si_addr);
  const std::optional<FarRange> far =
      info.si_code == BUS_ADRERR ? find_far_range(PageRange::of(address, 1)) : std::nullopt;
  if (!far) return false;
  if (far->watcher == nullptr) {
    stop_program(Text("the far region at ", Hex{address},
                      " is its parent's, and this child of fork() did not inherit it: "
                      "the parent used MADV_DONTFORK, serves requests, chose faults = \"signal\", or had no "
                      "descriptor to spare"));
  }
  if (far->watcher->mode() == FaultMode::thread) return false;

  const bool was_in_handler = this_thread.in_handler;
  this_thread.in_handler = false;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  far->watcher->before_fault_signal();
  const int saved_errno = errno;
  const std::optional<size_t> room = room_on_alternate_stack(context);
  const bool writing =
      (static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & fault_was_a_write) != 0;
  // Where there may be other threads, one of them could be unmapping the page's neighbours.
  const bool is_alone = far->watcher->mode() == FaultMode::signal_first;
  const dilos::PageSpan zeros{far->pages.first, is_alone ? far->pages.end : far->pages.first};
  const Access access{*far->watcher->pager, address / page_bytes, writing, !room, zeros};
  room.value_or(least_stack_bytes) < least_stack_bytes ? serve_on_spare_stack(access) : serve(access);
  errno = saved_errno;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  this_thread.in_handler = was_in_handler;
  return true;
}

void take_fault_signal() {
  fault_signal.take(on_sigbus);
  sigset_t inherited;
  sigemptyset(&inherited);
  sigaddset(&inherited, SIGBUS);
  pthread_sigmask(SIG_UNBLOCK, &inherited, nullptr);
}

}  // namespace farseal::linux_host
