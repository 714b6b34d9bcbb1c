#include "unikernel/net/listener.h"

namespace farseal::kernel {

void Listener::close() {
  for (Connection& connection : opening_) drop(connection);
  while (Connection* connection = accept()) connection->abandon(true);
}

Connection* Listener::accept() {
  Connection* connection = ready_.pop_front();
  if (connection != nullptr) connection->listener_ = nullptr;
  return connection;
}

Connection* Listener::answer(const IpEndpoint& local, const IpEndpoint& remote) {
  Connection* connection =
      opening_.size() + ready_.size() <= backlog ? Connection::create(local, remote) : nullptr;
  if (connection == nullptr) return nullptr;
  smoltcp_tcp_listen(connection->handle_);
  connection->listener_ = this;
  opening_.push_back(*connection);
  return connection;
}

void Listener::note_open(Connection& connection) {
  opening_.remove(connection);
  ready_.push_back(connection);
  ++ever_ready_;
  refresh_later(&observer);
}

void Listener::drop(Connection& connection) {
  opening_.remove(connection);
  connection.listener_ = nullptr;
  connection.abandon(true);
}

}  // namespace farseal::kernel
