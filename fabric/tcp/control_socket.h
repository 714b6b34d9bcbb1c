// Control messages over TCP, for either end. Both calls throw on failure.
#pragma once

#include <stdexcept>

#include "base/posix/socket.h"
#include "fabric/wire/conversation.h"

namespace farseal::fabric {

// The peer broke the protocol, as opposed to the connection.
struct BadMessage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void send_messages(int socket, std::span<const wire::Message> messages, const posix::Deadline& deadline);
inline void send_message(int socket, const wire::Message& message, const posix::Deadline& deadline) {
  send_messages(socket, {&message, 1}, deadline);
}

wire::Header receive_header(int socket, const posix::Deadline& deadline);
// Checks the header first, so nothing oversized is read.
wire::Message receive_rest(int socket, const wire::Header& header, const posix::Deadline& deadline);

inline wire::Message receive_message(int socket, const posix::Deadline& deadline) {
  return receive_rest(socket, receive_header(socket, deadline), deadline);
}

template <typename Body>
Body expect(const wire::Message& message) {
  const std::optional<Body> body = message.as<Body>();
  if (!body) throw BadMessage(wire::out_of_turn);
  return *body;
}

}  // namespace farseal::fabric
