#include "memnode/truncation_guard.h"

#include <unistd.h>

#include <csignal>
#include <mutex>

#include "base/linked_queue.h"
#include "base/posix/log.h"
#include "base/spin_lock.h"
#include "farseal.h"

namespace farseal::memnode {
namespace {

constinit SpinLock guards_lock;
constinit LinkedQueue<TruncationGuard> guards;
struct sigaction previous;

const char* guarded_node(const void* address) {
  const Locked locked(guards_lock);
  for (const TruncationGuard* guard = guards.front(); guard != nullptr; guard = guard->next) {
    if (reinterpret_cast<u64>(address) - reinterpret_cast<u64>(guard->pool.data()) < guard->pool.size())
      return guard->node_name;
  }
  return nullptr;
}

void on_sigbus(int number, siginfo_t* info, void* context) {
  if (const char* node = info->si_code == BUS_ADRERR ? guarded_node(info->si_addr) : nullptr) {
    posix::log("integrity lost: the backing file of ", node, " was cut short");
    _exit(FARSEAL_EXIT_STOPPED);
  }
  if ((previous.sa_flags & SA_SIGINFO) != 0) return previous.sa_sigaction(number, info, context);
  sigaction(SIGBUS, &previous, nullptr);
  raise(SIGBUS);
}

}  // namespace

TruncationGuard::TruncationGuard(std::span<const u8> guarded, const char* node)
    : pool(guarded), node_name(node) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action {};
    action.sa_sigaction = on_sigbus;
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    sigaction(SIGBUS, &action, &previous);
  });
  const Locked locked(guards_lock);
  guards.push_back(*this);
}

TruncationGuard::~TruncationGuard() {
  const Locked locked(guards_lock);
  guards.sift([this](const TruncationGuard& guard) { return &guard == this; });
}

}  // namespace farseal::memnode
