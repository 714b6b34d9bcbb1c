#include "adios/dispatcher.h"

namespace farseal::adios {

void Dispatcher::dispatch(Mailbox& caller) {
  if (!has_requests() && caller.outbox().empty()) return;
  const TryLocked playing(role_);
  if (!playing) return;

  for (Mailbox* mailbox : mailboxes()) {
    while (!mailbox->outbox().empty() && queues_.replies.has_room()) {
      passing_.header = mailbox->outbox().pop(passing_.data).value_or(fabric::PacketHeader{});
      (void)queues_.replies.push(passing_.bytes(), passing_.header.tag);  // there is room
    }
  }
  if (finishing()) return;

  // The oldest go, since their clients are the likeliest to have given up.
  for (u64 excess = overload_.excess(queues_.requests.backlog()); excess > 0; --excess) {
    if (queues_.requests.pop(passing_.data)) counters_.shed.add();
  }
  while (has_requests()) {
    Mailbox* chosen = least_stalled(caller);
    if (chosen == nullptr) break;
    if (chosen->deliver_from(queues_.requests)) counters_.requests.add();
  }
}

Mailbox* Dispatcher::least_stalled(Mailbox& caller) {
  Mailbox* best = caller.is_open() ? &caller : nullptr;
  for (Mailbox* mailbox : mailboxes()) {
    if (mailbox->is_open() &&
        (best == nullptr || mailbox->outstanding_fetches() < best->outstanding_fetches())) {
      best = mailbox;
    }
  }
  return best;
}

bool Dispatcher::try_send(const Packet& reply) {
  const TryLocked playing(role_);
  return playing && queues_.replies.push(reply.bytes(), reply.header.tag);
}

}  // namespace farseal::adios
