// What the checks of sockets share. Every address is the loopback's, or in the behaviour's own folder.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/programs/conformance/conformance.h"

namespace conformance {

struct Address {
  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&storage); }
  uint16_t port() const { return ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port); }
  bool operator==(const Address& other) const {
    return length == other.length && memcmp(&storage, &other.storage, length) == 0;
  }

  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);
};

template <typename Specific>
Address as_address(const Specific& specific, socklen_t length = sizeof(Specific)) {
  Address address{{}, length};
  memcpy(&address.storage, &specific, sizeof(specific));
  return address;
}

// Of either version.
inline Address ip_address(const char* text, uint16_t port = 0) {
  sockaddr_in v4{AF_INET, htons(port), {}, {}};
  sockaddr_in6 v6{AF_INET6, htons(port), 0, {}, 0};
  if (inet_pton(AF_INET, text, &v4.sin_addr) == 1) return as_address(v4);
  CHECK(inet_pton(AF_INET6, text, &v6.sin6_addr) == 1);
  return as_address(v6);
}

inline Address address_of(int descriptor, decltype(getsockname) query = getsockname) {
  Address address;
  CHECK(query(descriptor, address.generic(), &address.length) == 0);
  return address;
}

inline int bind_to(int descriptor, Address address) {
  return bind(descriptor, address.generic(), address.length);
}
inline int connect_to(int descriptor, Address address) {
  return connect(descriptor, address.generic(), address.length);
}
inline int connect_to(int descriptor, int target) { return connect_to(descriptor, address_of(target)); }
inline ssize_t send_to(int descriptor, const char* text, Address address, int flags = 0) {
  return sendto(descriptor, text, strlen(text), flags, address.generic(), address.length);
}

// Takes one datagram, which must hold the text.
inline Address sender_of(int descriptor, const char* text) {
  Address sender;
  char buffer[64] = {};
  CHECK(recvfrom(descriptor, buffer, sizeof(buffer) - 1, 0, sender.generic(), &sender.length) >= 0);
  CHECK(strcmp(buffer, text) == 0);
  return sender;
}

inline int bound_at(const Address& address, int type) {
  const int descriptor = socket(address.storage.ss_family, type, 0);
  CHECK(bind_to(descriptor, address) == 0);
  return descriptor;
}

inline int bound(int type, int descriptor = -1) {
  if (descriptor < 0) descriptor = socket(AF_INET, type, 0);
  CHECK(bind_to(descriptor, ip_address("127.0.0.1")) == 0);
  return descriptor;
}

inline int listening_at(const Address& address, int type = SOCK_STREAM, int backlog = 64) {
  const int listener = bound_at(address, type);
  CHECK(listen(listener, backlog) == 0);
  return listener;
}

inline int listening(int flags = 0) { return listening_at(ip_address("127.0.0.1"), SOCK_STREAM | flags); }

struct Connection {
  int client;
  int server;
};

inline Connection connection_by(const Address& address, int listener, int type = SOCK_STREAM) {
  const int client = socket(address.storage.ss_family, type, 0);
  CHECK(connect_to(client, address) == 0);
  const int server = accept(listener, nullptr, nullptr);
  CHECK(server >= 0);
  return {client, server};
}

inline Connection connection(int listener = listening()) {
  return connection_by(address_of(listener), listener);
}

inline Connection local_pair(int type) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, type, 0, ends) == 0);
  return {ends[0], ends[1]};
}

inline int option(int descriptor, int level, int name) {
  int value = -1;
  socklen_t length = sizeof(value);
  CHECK(getsockopt(descriptor, level, name, &value, &length) == 0 && length == sizeof(value));
  return value;
}

template <typename Value>
int try_option(int descriptor, int level, int name, Value value) {
  return setsockopt(descriptor, level, name, &value, sizeof(value));
}

template <typename Value>
void set_option(int descriptor, int level, int name, Value value) {
  CHECK(try_option(descriptor, level, name, value) == 0);
}

inline msghdr message_of(iovec* parts, size_t count, Address* address = nullptr) {
  return {address, address != nullptr ? address->length : 0, parts, count, nullptr, 0, 0};
}

// Sends the text with one control message.
template <typename Value>
ssize_t send_with(int descriptor, const char* text, int level, int type, const Value& value) {
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(value))] = {};
  iovec part{const_cast<char*>(text), strlen(text)};
  const msghdr message{nullptr, 0, &part, 1, control, sizeof(control), 0};
  const cmsghdr header{CMSG_LEN(sizeof(value)), level, type};
  memcpy(control, &header, sizeof(header));
  memcpy(control + CMSG_LEN(0), &value, sizeof(value));
  return sendmsg(descriptor, &message, 0);
}

// The result of one recvmsg(), which must give the text.
class Received {
 public:
  Received(int descriptor, const char* text, int flags = 0, size_t control_bytes = sizeof(control_)) {
    char buffer[64] = {};
    iovec part{buffer, sizeof(buffer) - 1};
    message_ = {nullptr, 0, &part, 1, control_, control_bytes, 0};
    CHECK(recvmsg(descriptor, &message_, flags) >= 0 && strcmp(buffer, text) == 0);
    message_.msg_iov = nullptr;
  }

  int flags() const { return message_.msg_flags; }
  bool has_control() const { return message_.msg_controllen != 0; }

  // The control message must be there, and have that size.
  template <typename Value>
  Value value(int level, int type) {
    cmsghdr* header = CMSG_FIRSTHDR(&message_);
    while (header != nullptr && (header->cmsg_level != level || header->cmsg_type != type))
      header = CMSG_NXTHDR(&message_, header);
    CHECK(header != nullptr && header->cmsg_len == CMSG_LEN(sizeof(Value)));
    Value found;
    memcpy(&found, CMSG_DATA(header), sizeof(found));
    return found;
  }

 private:
  alignas(cmsghdr) char control_[256] = {};
  msghdr message_{};
};

}  // namespace conformance
