#include "linux/fault_signal.h"

#include <ucontext.h>

#include <cerrno>

#include "linux/chained_signal.h"
#include "linux/process_host.h"
#include "linux/region_map.h"
#include "linux/stop.h"
#include "linux/thread_state.h"

namespace farseal::linux_host {
namespace {

constexpr greg_t fault_was_a_write = 2;  // in the x86 error code

// Losing a race with another thread's fetch explains a few faults in a row on a resident page, not this many.
constexpr u32 most_futile_faults = 1000;

constinit std::atomic<u32> lanes_given{0};

[[noreturn]] void report_lost_page(u64 address) {
  stop_program(Text("the far page at ", Hex{address},
                    " was dropped behind the pager's back; a far region must "
                    "not be given to madvise(), mmap() or munmap()"));
}

void serve_fault(dilos::Pager& pager, u64 address, bool writing) {
  ThreadState& thread = this_thread;
  dilos::Fault fault{.page = address / page_bytes, .writing = writing, .prefetcher = &thread.prefetcher};
  if (thread.scheduler_pager == &pager) {
    thread.scheduler->handle_fault(fault, thread.locks_held == 0);
  } else {
    if (thread.lane == 0) thread.lane = ++lanes_given;
    fault.lane = thread.lane;
    if (!pager.begin(fault)) pager.busy_wait(fault);
  }

  const bool repeated = fault.was_resident && std::exchange(thread.last_futile_address, address) == address;
  thread.futile_faults = repeated ? thread.futile_faults + 1 : 0;
  if (thread.futile_faults == most_futile_faults) report_lost_page(address);
}

// The signal frame holds the vector registers and lies below the red zone, so this may yield.
void on_sigbus(int /*number*/, siginfo_t* info, void* context) {
  const bool was_in_handler = this_thread.in_handler;
  this_thread.in_handler = false;
  std::atomic_signal_fence(std::memory_order_seq_cst);

  const auto address = reinterpret_cast<u64>(info->si_addr);
  const std::optional<dilos::Pager*> pager = info->si_code == BUS_ADRERR ? find_pager(address) : std::nullopt;
  if (!pager) {
    this_thread.in_handler = was_in_handler;
    return fault_signal.pass_on(info, context);
  }
  if (*pager == nullptr) {
    stop_program(
        Text("the far region at ", Hex{address}, " is its parent's: a child of fork() does not inherit it"));
  }
  if (ProcessHost::is_copying_victim()) report_lost_page(address);

  const int saved_errno = errno;
  serve_fault(**pager, address,
              (static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & fault_was_a_write) != 0);
  errno = saved_errno;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  this_thread.in_handler = was_in_handler;
}

}  // namespace

void take_fault_signal() {
  fault_signal.take(on_sigbus);
  sigset_t inherited;
  sigemptyset(&inherited);
  sigaddset(&inherited, SIGBUS);
  pthread_sigmask(SIG_UNBLOCK, &inherited, nullptr);
}

}  // namespace farseal::linux_host
