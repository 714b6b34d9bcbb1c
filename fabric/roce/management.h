// The messages of InfiniBand's connection manager (volume 1, chapter 12), as RDMA CM uses them over IPv4.
// Each is a management datagram of 256 bytes, between the two ends' queue pairs 1.
#pragma once

#include "fabric/roce/packet.h"

namespace farseal::roce::cm {

inline constexpr u32 queue_pair = 1;

// The DETH, which comes before each datagram.
struct Origin {
  Big<4> key = 0x8001'0000;
  u8 reserved = 0;
  Big<3> queue_pair = cm::queue_pair;
};

enum class Type : u8 { request = 0x10, wait, reject, reply, ready, disconnect, disconnected };

// A time is written as n, for 4.096 us times 2 to the n.
constexpr u64 time_ns(u8 exponent) { return u64{4096} << exponent; }

// An IPv4 address in the last 4 of 16 bytes. As a port's GID it is IPv4-mapped, and otherwise follows zeros.
struct LongAddress {
  std::array<u8, 10> zeros{};
  Big<2> mapped{};
  Big<4> address{};
};

using Offer = std::array<u8, 56>;   // what a request has room for
using Answer = std::array<u8, 16>;  // the start of what a reply has room for

struct Request {  // REQ
  static constexpr Type type = Type::request;
  static constexpr u64 tcp_port_space = 0x0106'0000;

  Big<8> service{};  // the port space and the port
  Big<8> adapter{};  // a GUID
  std::array<u8, 8> no_key{};
  Big<3> queue_pair{};
  u8 reads_served = 0;
  Big<3> no_context{};
  u8 reads_sent = 0;
  Big<3> no_remote_context{};
  u8 our_patience = 0;      // a time (5 bits), the service (2: 0 is reliable-connected), flow control (1)
  Big<3> first_sequence{};  // of the peer's requests, and it sends none
  u8 our_slowness_and_retries = 0;  // a time (5), retries of a data packet (3)
  Big<2> partition = 0xffff;
  u8 mtu_and_rnr_retries = 0;  // 1 for 256 to 5 for 4096 (4), unused (1), retries (3)
  u8 message_retries = 0;      // in the high 4 bits
  Big<4> no_lids = 0xffff'ffff;
  LongAddress from_gid{}, to_gid{};
  std::array<u8, 5> no_flow_label_or_class{};
  u8 hop_limit = 64;
  u8 service_level = 0;
  u8 ack_timeout = 0;  // a time, in the high 5 bits
  std::array<u8, 44> no_alternate_path{};

  // The private data, which starts with RDMA CM's own header.
  u8 header_version = 0;
  u8 ip_version = 4 << 4;
  Big<2> from_port{};
  LongAddress from{}, to{};
  Offer offer{};
};
static_assert(sizeof(Request) == 224);

struct Reply {  // REP
  static constexpr Type type = Type::reply;
  Big<4> no_key{};
  Big<3> queue_pair{};
  std::array<u8, 5> no_context{};
  Big<3> first_sequence{};  // of our requests
  u8 reserved = 0;
  u8 reads_served = 0;
  std::array<u8, 11> about_its_own_requests{};
  Answer answer{};
};

struct Wait {  // MRA
  static constexpr Type type = Type::wait;
  u8 subject = 0;
  u8 time = 0;  // in the high 5 bits
};

struct Reject {  // REJ
  static constexpr Type type = Type::reject;
  enum Subject : u8 { of_request = 0, of_reply = 1 << 6 };
  enum Reason : u8 { unknown_connection = 6, nobody_listens = 8, stale = 10, bad_mtu = 26, by_program = 28 };

  Subject subject{};
  u8 detail_bytes = 0;
  Big<2> reason{};
};

struct Ready {  // RTU
  static constexpr Type type = Type::ready;
};

struct Disconnect {  // DREQ
  static constexpr Type type = Type::disconnect;
  Big<3> queue_pair{};  // the receiver's
};

struct Disconnected {  // DREP
  static constexpr Type type = Type::disconnected;
};

struct Message {
  static constexpr u32 connection_management_2 = 0x0107'0203;  // base version, class, class version, "send"

  template <typename Body>
  static Message of(const Body& body, u64 transaction, u32 sender, u32 receiver) {
    Message message{.transaction = transaction,
                    .attribute = static_cast<u8>(Body::type),
                    .sender = sender,
                    .receiver = receiver};
    if constexpr (!std::is_empty_v<Body>) copy_bytes(bytes_of(body), message.body.data());
    return message;
  }

  template <typename Body>
  Message answered_by(const Body& answer) const {
    return of(answer, transaction, receiver, sender);
  }

  template <typename Body>
  std::optional<Body> as() const {
    std::span<const u8> bytes = body;
    return attribute == static_cast<u8>(Body::type) ? take<Body>(bytes) : std::nullopt;
  }

  Big<4> kind = connection_management_2;
  Big<4> status{};
  Big<8> transaction{};
  Big<2> attribute{};
  std::array<u8, 6> no_modifier{};
  Big<4> sender{}, receiver{};  // each end's own number for the connection; a request has no receiver's
  std::array<u8, 224> body{};
};
static_assert(sizeof(Message) == 256);

// Gives nothing unless the packet is a connection manager's.
inline std::optional<Message> message_in(const Packet& packet) {
  std::span<const u8> body = packet.body;
  const std::optional<Origin> origin = take<Origin>(body);
  const std::optional<Message> message = take<Message>(body);
  const bool is_one = packet.envelope.opcode == Opcode::datagram && origin && origin->key == Origin().key &&
                      message && message->kind == Message::connection_management_2;
  return is_one ? message : std::nullopt;
}

}  // namespace farseal::roce::cm
