// The calls from other machines that wait to be accepted. All of this needs the network's lock.
#pragma once

#include "unikernel/net/connection.h"

namespace farseal::kernel {

// smoltcp has no backlog: one socket answers one call. So a listener makes a socket as each call arrives.
class Listener {
 public:
  explicit Listener(Observer& owner) : observer(owner) {}

  // Resets the connections that have not been accepted.
  void close();

  bool has_ready() const { return !ready_.empty(); }
  u64 ever_ready() const { return ever_ready_; }
  // Null if none is ready.
  Connection* accept();

  // Makes the connection that will take a SYN. Null if the backlog is full, or RAM is short.
  Connection* answer(const IpEndpoint& local, const IpEndpoint& remote);
  // One of these ends the opening of each such connection.
  void note_open(Connection& connection);
  void drop(Connection& connection);

  Observer& observer;
  u32 backlog = 0;

 private:
  List<Connection, &Connection::in_backlog> opening_;
  List<Connection, &Connection::in_backlog> ready_;
  u64 ever_ready_ = 0;
};

}  // namespace farseal::kernel
