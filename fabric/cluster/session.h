// The tenant's end of the control protocol with one memory node.
#pragma once

#include "base/posix/uninherited_descriptor.h"
#include "fabric/channel.h"
#include "fabric/wire/conversation.h"
#include "fabric/wire/credential.h"
#include "fabric/wire/node_address.h"

namespace farseal::fabric {

// Calls block, and throw a clause that says what went wrong. After that, only connect() and leave() will do.
class Session {
 public:
  // The node has said, under its MAC, that it no longer has the session.
  struct Lost : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  Session(NodeAddress address, const Credential& credential, u64 timeout_ns)
      : address_(std::move(address)), credential_(credential), timeout_ns_(timeout_ns) {}

  // Opens the session or, after the first time, resumes it, which closes all its data connections.
  void connect(const posix::Deadline& deadline);
  void disconnect() { socket_.reset(); }
  // Gives the memory back. Does not throw.
  void leave(const posix::Deadline& deadline);

  wire::Status ping(const posix::Deadline& deadline);
  wire::Grant ask(const wire::Ask& ask, const posix::Deadline& deadline);
  wire::Message exchange(const wire::Message& request, const posix::Deadline& deadline);
  // In one round trip, so they must be few.
  std::vector<wire::Message> exchange_all(std::span<const wire::Message> requests,
                                          const posix::Deadline& deadline);
  Dial dial(u32 channel, const posix::Deadline& deadline);

  const NodeAddress& address() const { return address_; }
  bool is_open() const { return welcome_.session != 0; }
  const wire::Welcome& welcome() const { return welcome_; }
  int socket() const { return socket_.get(); }

 private:
  void open_socket(const posix::Deadline& deadline);

  NodeAddress address_;
  const Credential& credential_;
  u64 timeout_ns_;
  posix::SocketAddress resolved_;
  posix::UninheritedDescriptor socket_;  // or a child would keep a dead parent's session alive
  std::optional<wire::Conversation> conversation_;
  wire::Welcome welcome_{};
  u32 serial_ = 0;
};

}  // namespace farseal::fabric
