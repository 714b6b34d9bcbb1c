// Buffers for moving many datagrams with one system call.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <optional>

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

// Makes `payload` the message's only control message. Its control buffer must have the room.
template <typename Payload>
void set_control(msghdr& message, int level, int type, const Payload& payload) {
  auto* control = static_cast<cmsghdr*>(message.msg_control);
  control->cmsg_len = CMSG_LEN(sizeof(payload));
  control->cmsg_level = level;
  control->cmsg_type = type;
  std::memcpy(CMSG_DATA(control), &payload, sizeof(payload));
  message.msg_controllen = CMSG_SPACE(sizeof(payload));
}

// A batch must be used only for receiving or only for sending. No call blocks.
template <size_t capacity>
class DatagramBatch {
 public:
  DatagramBatch() {
    for (size_t index = 0; index < capacity; ++index) reset(index);
  }
  DatagramBatch(const DatagramBatch&) = delete;
  DatagramBatch& operator=(const DatagramBatch&) = delete;

  msghdr& message(size_t index) { return messages_[index].msg_hdr; }
  Address& address(size_t index) { return buffers_[index].address; }
  std::span<u8, fabric::max_packet_bytes> buffer(size_t index) { return buffers_[index].data; }

  // Returns the number of datagrams received, or -1 with errno set.
  int receive(int socket, int flags = 0) {
    for (int index = 0; index < received_; ++index) reset(index);
    return received_ = recvmmsg(socket, messages_.data(), capacity, flags | MSG_DONTWAIT, nullptr);
  }
  std::span<const u8> received(size_t index) { return buffer(index).first(messages_[index].msg_len); }
  bool truncated(size_t index) { return (message(index).msg_flags & MSG_TRUNC) != 0; }

  // Prepares the first `bytes` bytes of buffer(index) for sending, with no address (as for a connected
  // socket) and no control message.
  msghdr& prepare(size_t index, size_t bytes) {
    buffers_[index].vector.iov_len = bytes;
    message(index).msg_namelen = 0;
    message(index).msg_controllen = 0;
    return message(index);
  }
  std::span<const u8> prepared(size_t index) { return buffer(index).first(buffers_[index].vector.iov_len); }

  // Sends datagrams [first, end). Returns the number sent, or -1 with errno set if the first one failed.
  int send(int socket, size_t first, size_t end) {
    return sendmmsg(socket, &messages_[first], end - first, MSG_DONTWAIT);
  }

 private:
  struct Buffer {
    iovec vector;
    Address address;
    alignas(cmsghdr) std::array<u8, 192> control;
    std::array<u8, fabric::max_packet_bytes> data;
  };

  void reset(size_t index) {
    Buffer& own = buffers_[index];
    own.vector = {own.data.data(), own.data.size()};
    message(index) = {.msg_name = &own.address,
                      .msg_namelen = sizeof(own.address),
                      .msg_iov = &own.vector,
                      .msg_iovlen = 1,
                      .msg_control = own.control.data(),
                      .msg_controllen = own.control.size(),
                      .msg_flags = 0};
  }

  std::array<mmsghdr, capacity> messages_{};
  std::array<Buffer, capacity> buffers_{};
  int received_ = 0;
};

}  // namespace farseal::udp
