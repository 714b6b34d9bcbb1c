#include "fabric/tcp/control_socket.h"

#include <algorithm>

#include "base/text.h"

namespace farseal::fabric {

void send_message(int socket, const wire::Message& message, const posix::Deadline& deadline) {
  std::array<u8, sizeof(wire::Message)> bytes{};
  u8* end = std::ranges::copy(wire::bytes_of(message.header), bytes.data()).out;
  end = std::copy_n(message.body.begin(), message.header.body_bytes, end);
  end = std::ranges::copy(message.tag, end).out;
  posix::send_all(socket, {bytes.data(), end}, deadline);
}

wire::Header receive_header(int socket, const posix::Deadline& deadline) {
  wire::Header header{};
  posix::receive_exactly(socket, wire::writable_bytes_of(header), deadline);
  return header;
}

wire::Message receive_rest(int socket, const wire::Header& header, const posix::Deadline& deadline) {
  if (header.magic != wire::magic) throw BadMessage("it does not speak Farseal's protocol");
  if (header.version != wire::version) {
    throw BadMessage(
        Text("it speaks protocol version ", header.version, ", and this release speaks ", wire::version)
            .c_str());
  }
  if (!wire::is_valid(header)) throw BadMessage("it sent a message of an unknown type or the wrong size");
  wire::Message message{header};
  posix::receive_exactly(socket, std::span(message.body).first(header.body_bytes), deadline);
  posix::receive_exactly(socket, message.tag, deadline);
  return message;
}

}  // namespace farseal::fabric
