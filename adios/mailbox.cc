#include "adios/mailbox.h"

#include "adios/dispatcher.h"

namespace farseal::adios {

Mailbox::Mailbox(Scheduler& scheduler, Dispatcher& dispatcher)
    : scheduler_(scheduler), dispatcher_(dispatcher) {
  dispatcher.add(*this);
}

bool Mailbox::take(Packet& request) {
  Idle idle{scheduler_.current(), request};
  idle_.push_front(idle);  // last in, first out: its stack is the one still in the cache
  scheduler_.park();
  return idle.has_request;
}

void Mailbox::reply(const Packet& reply) {
  if (outbox_.empty() && dispatcher_.try_send(reply)) return;
  // A full queue holds the reply back, unless the clients have gone.
  while (!outbox_.push(reply.bytes(), reply.header.tag) && !dispatcher_.finishing()) scheduler_.yield();
}

void Mailbox::exchange(u32 outstanding_fetches) {
  outstanding_fetches_.store(outstanding_fetches, std::memory_order_relaxed);
  if (offered_ == nullptr && !idle_.empty()) {
    offered_ = idle_.pop_front();
    slot_.store(Slot::open, std::memory_order_release);
  }
  dispatcher_.dispatch(*this);

  if (slot_.load(std::memory_order_acquire) == Slot::filled) {
    slot_.store(Slot::closed, std::memory_order_relaxed);
    offered_->has_request = true;
    scheduler_.wake(std::exchange(offered_, nullptr)->thread);
  } else if (dispatcher_.finishing() && close()) {
    while (Idle* idle = idle_.pop_front()) scheduler_.wake(idle->thread);
  }
}

bool Mailbox::close() {
  if (offered_ == nullptr) return true;
  Slot expected = Slot::open;
  if (!slot_.compare_exchange_strong(expected, Slot::closed, std::memory_order_relaxed)) return false;
  idle_.push_front(*std::exchange(offered_, nullptr));
  return true;
}

bool Mailbox::has_work() const {
  return dispatcher_.finishing() || dispatcher_.has_requests() || !outbox_.empty();
}

bool Mailbox::deliver_from(fabric::PacketRing& requests) {
  Slot expected = Slot::open;
  if (!slot_.compare_exchange_strong(expected, Slot::filling, std::memory_order_acquire)) return false;
  Packet& request = offered_->request;
  request.header = requests.pop(request.data).value_or(fabric::PacketHeader{});
  slot_.store(Slot::filled, std::memory_order_release);
  return true;
}

}  // namespace farseal::adios
