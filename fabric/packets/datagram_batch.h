// Buffers for moving many datagrams with one system call, and with one pass through the network stack where
// the kernel can segment and coalesce them (UDP GSO and GRO). The wire carries ordinary datagrams, so the
// other end needs neither.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "fabric/packets/packet_port.h"

namespace farseal::udp {

union Address {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

// The payload of a message's control message, if it has one of that kind.
template <typename Payload>
std::optional<Payload> find_control(const msghdr& message, int level, int type) {
  auto* header = const_cast<msghdr*>(&message);
  for (cmsghdr* control = CMSG_FIRSTHDR(header); control != nullptr; control = CMSG_NXTHDR(header, control)) {
    if (control->cmsg_level != level || control->cmsg_type != type) continue;
    if (control->cmsg_len < CMSG_LEN(sizeof(Payload))) return std::nullopt;
    Payload payload;
    std::memcpy(&payload, CMSG_DATA(control), sizeof(payload));
    return payload;
  }
  return std::nullopt;
}

// Appends `payload` to the message's control messages. Its control buffer must have the room.
template <typename Payload>
void add_control(msghdr& message, int level, int type, const Payload& payload) {
  auto* control = reinterpret_cast<cmsghdr*>(static_cast<u8*>(message.msg_control) + message.msg_controllen);
  control->cmsg_len = CMSG_LEN(sizeof(payload));
  control->cmsg_level = level;
  control->cmsg_type = type;
  std::memcpy(CMSG_DATA(control), &payload, sizeof(payload));
  message.msg_controllen += CMSG_SPACE(sizeof(payload));
}

// Makes `payload` the message's only control message.
template <typename Payload>
void set_control(msghdr& message, int level, int type, const Payload& payload) {
  message.msg_controllen = 0;
  add_control(message, level, type, payload);
}

// The datagrams of one message, end to end. Each is `segment_bytes` long, but the last may be shorter.
struct Datagrams {
  std::span<const u8> bytes;
  size_t segment_bytes = 0;

  size_t count() const { return bytes.size() <= segment_bytes ? 1 : (bytes.size() - 1) / segment_bytes + 1; }
  std::span<const u8> operator[](size_t index) const {
    const std::span<const u8> rest = bytes.subspan(index * segment_bytes);
    return rest.first(std::min(rest.size(), segment_bytes));
  }
};

// Lets the kernel join one sender's datagrams into one message, if it is able to.
void allow_coalescing(int socket, bool allowed);

// What one message points to.
struct MessageBuffer {
  static constexpr size_t data_bytes = 64 * kib;

  msghdr header() { return {&address, sizeof(address), &vector, 1, control.data(), control.size(), 0}; }

  iovec vector;
  Address address;
  alignas(cmsghdr) std::array<u8, 192> control;
  std::array<u8, data_bytes> data;
};

class ReceiveBatch {
 public:
  explicit ReceiveBatch(size_t capacity);

  // Returns the number of messages received, or -1 with errno set. It does not block.
  int receive(int socket, int flags = 0);
  const msghdr& message(size_t index) const { return messages_[index].msg_hdr; }
  Datagrams datagrams(size_t index) const;

 private:
  void reset(size_t index);

  std::vector<mmsghdr> messages_;
  std::unique_ptr<MessageBuffer[]> buffers_;  // not zeroed, so that unused pages take no memory
  int received_ = 0;
};

// Joins the datagrams of each flow into as few messages as the kernel will segment, and keeps their order.
class SendBatch {
 public:
  static constexpr size_t most_segments = 64;  // the limit of kernels before 6.9

  struct Attempt {
    std::span<const Datagrams> sent;  // one for each message that the kernel took; valid until the next call
    bool refused;                     // the kernel refused the message after those
    int error;                        // why, or 0 if the next send() may well succeed
  };

  // The caller still owns the socket.
  SendBatch(int socket, size_t capacity);

  bool empty() const { return count_ == 0; }
  bool has_room() const { return count_ < messages_.size() && !started_; }
  // The batch must have room. Datagrams of one flow must have one destination. If the datagram begins a
  // message, returns that, with no address (as for a connected socket) and no control message.
  msghdr* add(std::span<const u8> datagram, u64 flow = 0);

  // These two need a batch that is not empty. send() makes one system call, which does not block.
  Attempt send();
  // Gives up the message that is next to be sent, and returns the number of its datagrams.
  size_t drop_next();

 private:
  bool can_join(size_t index, size_t bytes) const;
  Attempt send_one_segment();
  void pass(size_t messages);

  int socket_;
  size_t longest_segment_ = 0;  // longer datagrams get a message each
  std::vector<mmsghdr> messages_;
  std::unique_ptr<MessageBuffer[]> buffers_;
  std::vector<Datagrams> contents_;
  std::vector<u64> flows_;
  size_t count_ = 0;
  size_t next_ = 0;
  bool started_ = false;
  bool splitting_ = false;  // the next message could not be segmented, so its datagrams go one at a time
  Datagrams sent_segment_;
};

}  // namespace farseal::udp
