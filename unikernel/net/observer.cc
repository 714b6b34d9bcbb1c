#include "unikernel/net/observer.h"

#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

constinit List<Observer> stale;
constinit std::atomic<bool> has_news;

}  // namespace

void refresh_later(Observer* observer) {
  if (observer == nullptr || observer->link.is_listed) return;
  stale.push_back(*observer);
  has_news.store(true, std::memory_order_release);
}

void forget_observer(Observer& observer) { stale.remove(observer); }

bool network_has_news() { return has_news.load(std::memory_order_acquire); }

void refresh_internet_sockets() {
  if (!network_has_news()) return;
  const NetworkLocked locked;
  has_news.store(false, std::memory_order_relaxed);
  while (Observer* observer = stale.pop_front()) observer->refresh();
}

}  // namespace farseal::kernel
