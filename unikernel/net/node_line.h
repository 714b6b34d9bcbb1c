// One data connection to the memory node, which is made again for each of the session's generations. All of
// it needs the network's lock.
#pragma once

#include "fabric/wire/messages.h"
#include "unikernel/net/connection.h"

namespace farseal::kernel {

class NodeSession;

class NodeLine {
 public:
  NodeLine(NodeSession& session, u32 channel, size_t buffer_bytes)
      : session_(session), channel_(channel), buffer_bytes_(buffer_bytes) {}

  // Takes the connecting a step on. True once it is open.
  bool open();
  bool is_open() const;
  u32 channel() const { return channel_; }
  // Requests that have no reply yet. A new connection has none.
  u32 outstanding() const { return sent_ - answered_; }

  // False if there is no room. It sets the serial.
  bool send(wire::Request request, std::span<const u8> payload);
  // Takes the oldest request's reply, and the bytes after it. False if they are not all there.
  bool receive(std::span<u8> payload);

 private:
  bool fail(const char* why);

  NodeSession& session_;
  u32 channel_;
  size_t buffer_bytes_;
  Connection* connection_ = nullptr;
  u32 generation_ = 0;
  std::optional<wire::Block> answer_;
  bool is_admitted_ = false;
  u32 sent_ = 0;
  u32 answered_ = 0;
};

}  // namespace farseal::kernel
