#include "adios/dispatcher.h"

namespace farseal::adios {

bool Dispatcher::take(Packet& request) {
  Idle idle{scheduler_.current(), request};
  idle_.push_front(idle);  // last in, first out: its stack is the one still in the cache
  scheduler_.park();
  return idle.has_request;
}

void Dispatcher::reply(std::span<const u8> packet) {
  // A full queue holds the reply back, unless the clients have gone.
  while (!queues_.replies.push(packet) && !finishing()) scheduler_.yield();
}

void Dispatcher::dispatch() {
  if (!has_work()) return;
  Idle& idle = *idle_.pop_front();
  if (!finishing()) {
    idle.request.size = queues_.requests.pop(idle.request.data).value_or(0);
    idle.has_request = true;
    counters_.requests.add();
  }
  scheduler_.wake(idle.thread);
}

}  // namespace farseal::adios
