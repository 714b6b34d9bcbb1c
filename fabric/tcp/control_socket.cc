#include "fabric/tcp/control_socket.h"

#include <algorithm>

namespace farseal::fabric {

void send_messages(int socket, std::span<const wire::Message> messages, const posix::Deadline& deadline) {
  std::vector<u8> bytes;
  bytes.reserve(messages.size_bytes());
  for (const wire::Message& message : messages) {
    for (const std::span<const u8> part : {wire::bytes_of(message.header),
                                           std::span(message.body).first(message.header.body_bytes),
                                           {message.tag}})
      bytes.insert(bytes.end(), part.begin(), part.end());
  }
  posix::send_all(socket, bytes, deadline);
}

wire::Header receive_header(int socket, const posix::Deadline& deadline) {
  wire::Header header{};
  posix::receive_exactly(socket, wire::writable_bytes_of(header), deadline);
  return header;
}

wire::Message receive_rest(int socket, const wire::Header& header, const posix::Deadline& deadline) {
  if (!wire::is_valid(header)) throw BadMessage(wire::describe_invalid(header).c_str());
  wire::Message message{header};
  posix::receive_exactly(socket, std::span(message.body).first(header.body_bytes), deadline);
  posix::receive_exactly(socket, message.tag, deadline);
  return message;
}

}  // namespace farseal::fabric
