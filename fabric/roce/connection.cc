#include "fabric/roce/connection.h"

#include <bit>

#include "crypto/cmac.h"
#include "fabric/roce/device.h"

namespace farseal::roce {
namespace {

constexpr u8 message_time = 16;  // 268 ms, after which either end sends a message again
constexpr u8 message_retries = 15;
constexpr u8 data_retries = 7;
constexpr u8 ack_time = 15;
constexpr u64 next_hop_poll_ns = 2'000'000;
constexpr u8 reads_wanted = 16;  // the peer may grant fewer

// The EUI-64 that RoCE cards make of their MAC.
u64 guid_of(const Mac& mac) {
  u64 guid = 0;
  for (const u8 byte : std::array<u8, 8>{mac[0], mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
    guid = guid << 8 | byte;
  return guid ^ u64 { 2 } << 56;
}

const char* describe(const cm::Reject& reject) {
  switch (reject.reason) {
    case cm::Reject::nobody_listens:
      return "nothing listens for RDMA at that address";
    case cm::Reject::bad_mtu:
      return "its RDMA device has a smaller MTU than ours";
    case cm::Reject::by_program:
      return "the node refused the RDMA connection";
    default:
      return "its RDMA device refused the connection";
  }
}

}  // namespace

Connection::Connection(Device& device, const Call& call)
    : device_(device),
      call_(call),
      number_(device.unused_number()),
      path_{.peer = {.address = call.address},
            .own_queue_pair = number_ & number_mask,
            .mtu = device.sender_.mtu()} {
  device_.add(*this);
}

// A reply that comes after this is rejected by the device, so a call needs no farewell.
Connection::~Connection() {
  device_.remove(*this);
  if (!requester_ || peer_has_left_) return;
  device_.bid_farewell(path_.peer, cm::Message::of(cm::Disconnect{path_.peer_queue_pair}, transaction() + 1,
                                                   number_, peer_number_));
}

void Connection::flush(u64 now_ns) { device_.attend_by(requester_->flush(now_ns)); }

const char* Connection::delay() const {
  if (calls_ == 0) return "nobody answers ARP for its address, or for the gateway's";
  return was_asked_to_wait_ ? "it has not accepted the RDMA connection"
                            : "no answer over RDMA (RoCEv2, UDP port 4791)";
}

void Connection::break_with(const char* fault) {
  if (requester_) return requester_->break_with(fault);
  if (fault_ == nullptr) fault_ = fault;
}

u64 Connection::advance(u64 now_ns) {
  if (requester_) return requester_->advance(now_ns);
  if (fault_ != nullptr) return never;
  if (now_ns < call_again_ns_) return call_again_ns_;
  const std::optional<Mac> next_hop = device_.sender_.port().next_hop(call_.address);
  if (!next_hop) return call_again_ns_ = now_ns + next_hop_poll_ns;
  path_.peer.mac = *next_hop;
  if (!device_.sender_.send(path_.peer, request())) return now_ns;
  ++calls_;
  return call_again_ns_ = now_ns + cm::time_ns(message_time);
}

cm::Message Connection::request() const {
  const Station own = device_.sender_.port().own();
  const auto mtu_code = static_cast<u8>(std::bit_width(path_.mtu / smallest_mtu));
  const cm::Request body{.service = cm::Request::tcp_port_space | call_.port,
                         .adapter = guid_of(own.mac),
                         .queue_pair = path_.own_queue_pair,
                         .reads_sent = reads_wanted,
                         .our_patience = message_time << 3,
                         .our_slowness_and_retries = message_time << 3 | data_retries,
                         .mtu_and_rnr_retries = static_cast<u8>(mtu_code << 4),
                         .message_retries = message_retries << 4,
                         .from_gid = {.mapped = 0xffff, .address = own.address},
                         .to_gid = {.mapped = 0xffff, .address = call_.address},
                         .ack_timeout = ack_time << 3,
                         .from_port = 0x8000 | number_,
                         .from = {.address = own.address},
                         .to = {.address = call_.address},
                         .offer = call_.offer};
  return cm::Message::of(body, transaction(), number_, 0);
}

void Connection::receive(const cm::Message& message) {
  // A request that the network repeated can start a second exchange at the peer, under another number.
  const bool is_of_open_connection = requester_ && message.sender == peer_number_;
  if (const auto reply = message.as<cm::Reply>()) {
    if (!requester_ && fault_ == nullptr) return accept(message, *reply);
    // The peer repeats its reply until it has our answer.
    device_.sender_.send(path_.peer,
                         is_of_open_connection
                             ? message.answered_by(cm::Ready())
                             : message.answered_by(cm::Reject{cm::Reject::of_reply, 0, cm::Reject::stale}));
  } else if (const auto reject = message.as<cm::Reject>(); reject && (!requester_ || is_of_open_connection)) {
    peer_has_left_ = true;
    break_with(describe(*reject));
  } else if (message.as<cm::Wait>()) {
    was_asked_to_wait_ = true;  // and the call is still repeated, since our caller has the deadline
  } else if (message.as<cm::Disconnect>() && is_of_open_connection) {
    peer_has_left_ = true;
    break_with("the RDMA connection was closed");
  }
}

void Connection::accept(const cm::Message& message, const cm::Reply& reply) {
  if (!secure::same_tag(reply.answer, call_.answer))
    break_with("the RDMA connection was answered by somebody other than the node");
  if (reply.reads_served == 0) break_with("the node's RDMA device serves no READs");
  if (fault_ != nullptr) {
    device_.sender_.send(path_.peer,
                         message.answered_by(cm::Reject{cm::Reject::of_reply, 0, cm::Reject::by_program}));
    return;
  }
  peer_number_ = message.sender;
  path_.peer_queue_pair = reply.queue_pair;
  path_.first_sequence = reply.first_sequence;
  path_.most_reads = std::min(reply.reads_served, reads_wanted);
  requester_.emplace(device_.sender_, path_);
  device_.sender_.send(path_.peer, message.answered_by(cm::Ready()));
}

}  // namespace farseal::roce
