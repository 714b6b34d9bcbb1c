// Drives a wire::TenantSession with one memory node, over a blocking socket.
#pragma once

#include "base/posix/uninherited_descriptor.h"
#include "fabric/channel.h"
#include "fabric/cluster/resolver.h"
#include "fabric/wire/credential.h"
#include "fabric/wire/node_address.h"
#include "fabric/wire/tenant_session.h"

namespace farseal::fabric {

// Calls block, and throw a clause that says what went wrong. After that, only connect() and leave() will do.
class Session {
 public:
  // The node has said, under its MAC, that it no longer has the session.
  struct Lost : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  // The peer has answered, but has another credential, release or protocol.
  struct Refused : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  // `credential` must outlive the session. Its file is read again, in case the secret has been rotated.
  Session(NodeAddress address, const Credential& credential, u64 timeout_ns);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Opens the session or, after the first time, resumes it, which closes all its data connections.
  void connect(const posix::Deadline& deadline);
  void disconnect() { socket_.reset(); }
  // Gives the memory back. Does not throw.
  void leave(const posix::Deadline& deadline);

  wire::Status ping(const posix::Deadline& deadline, const wire::Ping& report = {});
  wire::Grant ask(const wire::Ask& ask, const posix::Deadline& deadline);
  wire::Message exchange(const wire::Message& request, const posix::Deadline& deadline);
  // Sends all the requests before it reads a reply, so they must be few.
  std::vector<wire::Message> exchange_all(std::span<const wire::Message> requests,
                                          const posix::Deadline& deadline);
  Dial dial(u32 channel, const posix::Deadline& deadline);

  const NodeAddress& address() const { return address_; }
  bool is_open() const { return welcome().session != 0; }
  const wire::Welcome& welcome() const { return protocol_.welcome(); }
  int socket() const { return socket_.get(); }

 private:
  void open_socket(const posix::Deadline& deadline);
  // Makes a new connection, and returns the message that starts its handshake.
  wire::Message reopen(const posix::Deadline& deadline);
  wire::TenantSession::Step shake_hands(const wire::Message& hello, const Credential& credential,
                                        const posix::Deadline& deadline);
  void require_connection() const;

  NodeAddress address_;
  const Credential& at_start_;
  Credential accepted_;  // by the node, the last time
  Credential offered_;   // in the latest handshake
  wire::TenantSession protocol_;
  Resolver resolver_;
  posix::SocketAddress resolved_;
  posix::UninheritedDescriptor socket_;  // or a child would keep a dead parent's session alive
};

}  // namespace farseal::fabric
