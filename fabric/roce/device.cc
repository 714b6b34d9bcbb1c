#include "fabric/roce/device.h"

namespace farseal::roce {
namespace {

constexpr u32 farewell_tries = 6;
constexpr u64 farewell_interval_ns = 250'000'000;

}  // namespace

// Numbers go round, so an old connection's packets find no new one. Queue pairs 0 and 1 are for management,
// and the last is for multicast.
u32 Device::unused_number() {
  for (;;) {
    const u32 queue_pair = ++last_number_ & number_mask;
    if (queue_pair > cm::queue_pair && queue_pair != number_mask && find(queue_pair) == nullptr)
      return last_number_;
  }
}

void Device::add(Connection& connection) {
  connection.next_ = connections_;
  connections_ = &connection;
  attend_by(0);
}

void Device::remove(Connection& connection) {
  Connection** link = &connections_;
  while (*link != &connection) link = &(*link)->next_;
  *link = connection.next_;
  last_found_ = nullptr;
}

Connection* Device::find(u32 queue_pair) {
  if (last_found_ != nullptr && last_found_->path_.own_queue_pair == queue_pair) return last_found_;
  last_found_ = connections_;
  while (last_found_ != nullptr && last_found_->path_.own_queue_pair != queue_pair)
    last_found_ = last_found_->next_;
  return last_found_;
}

void Device::receive(std::span<const u8> frame, u64 now_ns) {
  const std::optional<Packet> packet = parse(frame);
  if (!packet || packet->to != sender_.port().own().address) return;
  if (packet->envelope.queue_pair == cm::queue_pair) {
    if (const std::optional<cm::Message> message = cm::message_in(*packet)) receive(packet->from, *message);
    return;
  }
  Connection* connection = find(packet->envelope.queue_pair);
  if (connection == nullptr || connection->call_.address != packet->from.address || !connection->requester_)
    return;
  connection->requester_->receive(*packet, now_ns);
  attend_by(now_ns);
}

// What is about no connection of ours is answered too, so that the peer need not keep trying.
void Device::receive(const Station& from, const cm::Message& message) {
  using cm::Reject;
  Connection* connection = find(message.receiver & number_mask);
  if (message.as<cm::Request>()) {
    sender_.send(from, message.answered_by(Reject{Reject::of_request, 0, Reject::nobody_listens}));
  } else if (connection != nullptr && connection->number_ == message.receiver &&
             connection->call_.address == from.address) {
    connection->receive(message);
  } else if (message.as<cm::Reply>()) {
    sender_.send(from, message.answered_by(Reject{Reject::of_reply, 0, Reject::unknown_connection}));
  }

  if (message.as<cm::Disconnect>()) sender_.send(from, message.answered_by(cm::Disconnected()));
  if (!message.as<cm::Disconnected>()) return;
  for (Farewell& farewell : farewells_) {
    if (farewell.message.sender == message.receiver && farewell.peer.address == from.address)
      farewell.due_ns = never;
  }
}

void Device::bid_farewell(const Station& peer, const cm::Message& message) {
  farewells_[farewells_begun_++ % farewells_.size()] = {peer, message, 0, farewell_tries};
  farewells_due_ns_ = due_ns_ = 0;
}

u64 Device::advance(Farewell& farewell, u64 now_ns) {
  if (now_ns < farewell.due_ns) return farewell.due_ns;
  sender_.send(farewell.peer,
               farewell.message);  // a try counts even with no room, since the link may be down
  return farewell.due_ns = --farewell.tries_left == 0 ? never : now_ns + farewell_interval_ns;
}

u64 Device::advance(u64 now_ns) {
  if (now_ns < due_ns_) return due_ns_;
  if (now_ns >= farewells_due_ns_) {
    farewells_due_ns_ = never;
    for (Farewell& farewell : farewells_)
      farewells_due_ns_ = std::min(farewells_due_ns_, advance(farewell, now_ns));
  }
  due_ns_ = farewells_due_ns_;
  for (Connection* connection = connections_; connection != nullptr; connection = connection->next_)
    attend_by(connection->advance(now_ns));
  return due_ns_;
}

}  // namespace farseal::roce
