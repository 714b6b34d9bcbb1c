// librdmacm, for both ends. It finds the path and carries the ticket, but the queue pairs are our own: its
// device contexts have no DEVX, and it would grant every peer remote access.
#pragma once

#include <rdma/rdma_cma.h>

#include "fabric/channel.h"
#include "fabric/verbs/queue_pair.h"

namespace farseal::verbs {

using ConnectionId = Handle<rdma_cm_id, rdma_destroy_id>;
// Destroying an id waits until its events are gone.
using Event = Handle<rdma_cm_event, rdma_ack_cm_event>;

// It outlives its ids.
class EventQueue {
 public:
  EventQueue();

  int descriptor() const { return channel_->fd; }
  ConnectionId create_id() const;
  Event take() const;  // null if there is none

 private:
  Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
};

// A dual-stack socket shows an IPv4 address as IPv6, which the connection manager would not find.
posix::SocketAddress unmapped(const posix::SocketAddress& address);

std::string device_name_of(const rdma_cm_id& id);
// Of the device that has this address of ours.
std::string device_name_at(const posix::SocketAddress& address);
// Anybody may listen on a loopback address, but on RoCE nobody can then connect. Throws if that is so.
void require_loopback_route(const posix::SocketAddress& address);
QueuePair::Path path_of(rdma_cm_id& id);

// The start of the peer's private data, which the fabric pads.
template <wire::IsOnWire Message>
std::optional<Message> message_in(const rdma_conn_param& offer) {
  if (offer.private_data == nullptr || offer.private_data_len < sizeof(Message)) return std::nullopt;
  Message message;
  std::memcpy(&message, offer.private_data, sizeof(message));
  return message;
}

// The tenant's end. Destroying it disconnects.
class Connection {
 public:
  // Finds the device that reaches the address.
  Connection(const posix::SocketAddress& address, const posix::Deadline& deadline);

  std::string device_name() const { return device_name_of(*id_); }
  void find_route(const posix::Deadline& deadline);
  // Throws unless the node takes the ticket and gives the answer.
  void establish(const Device& device, QueuePair& queue_pair, const fabric::Dial& dial);
  // One system call, which is safe in a signal handler.
  bool has_ended() const;

 private:
  Event await(rdma_cm_event_type expected, const posix::Deadline& deadline) const;

  EventQueue events_;
  ConnectionId id_ = events_.create_id();
};

}  // namespace farseal::verbs
