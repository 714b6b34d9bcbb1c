#include "fabric/cluster/session.h"

#include <algorithm>

#include "fabric/tcp/control_socket.h"
#include "posix/random.h"

namespace farseal::fabric {
namespace {

using wire::Message;
using wire::Reason;

const char* describe(Reason reason) {
  switch (reason) {
    case Reason::other_version:
      return "it refused this release's protocol";
    case Reason::credential_needed:
      return "authentication failed: it has a tenants file, so give --credential";
    case Reason::no_credential_wanted:
      return "authentication failed: it has no tenants file, so it cannot prove that it knows the credential";
    case Reason::wrong_credential:
      return "authentication failed: it does not accept the credential's name and secret";
    case Reason::unknown_session:
      return "it no longer has this program's memory, since it restarted or gave the program up for dead";
    case Reason::draining:
      return "it is draining, and takes no new tenants";
    case Reason::too_many_sessions:
      return "it has too many sessions";
    case Reason::fabric:
      return "it does not offer RDMA at that address";
  }
  return "it refused, for a reason that this release does not know";
}

void fail_if_refused(const Message& message) {
  if (const auto refusal = message.as<wire::Refusal>()) posix::fail(describe(refusal->reason));
}

}  // namespace

void Session::open_socket(const posix::Deadline& deadline) {
  // The memory is on one machine, whatever its name has come to mean since.
  const auto candidates = is_open() ? std::vector{resolved_} : posix::resolve(address_.host, address_.port);
  for (const posix::SocketAddress& candidate : candidates) {
    try {
      socket_.reset(posix::connect_tcp(candidate, deadline));
      resolved_ = candidate;
      return;
    } catch (const std::runtime_error&) {
      if (&candidate == &candidates.back()) throw;
    }
  }
}

void Session::connect(const posix::Deadline& deadline) {
  disconnect();
  conversation_.reset();
  open_socket(deadline);
  wire::Hello hello{posix::random_value<wire::Block>(),
                    welcome_.session,
                    timeout_ns_,
                    secure::sealed_bytes,
                    wire::max_channels,
                    address_.fabric,
                    {}};
  credential_.name.copy(hello.tenant.data(), wire::longest_tenant_name);
  send_message(socket(), Message::of(hello), deadline);
  const Message challenge = receive_message(socket(), deadline);
  fail_if_refused(challenge);

  wire::Conversation conversation(wire::Side::tenant, credential_.secret, hello,
                                  expect<wire::Challenge>(challenge));
  send_message(socket(), conversation.sign(Message::of(wire::Proof{})), deadline);
  const Message verdict = receive_message(socket(), deadline);
  const bool genuine = conversation.accept(verdict);
  const auto refusal = verdict.as<wire::Refusal>();
  if (genuine && refusal && refusal->reason == Reason::unknown_session) throw Lost(describe(refusal->reason));
  fail_if_refused(verdict);
  if (!genuine) posix::fail("authentication failed: it does not know the credential's secret");

  const auto welcome = expect<wire::Welcome>(verdict);
  if (welcome.session == 0 || (is_open() && welcome.session != welcome_.session))
    posix::fail("it welcomed another session");
  if (welcome.transfer_bytes < hello.transfer_bytes || welcome.channels < hello.channels) {
    posix::fail("it allows ", welcome.channels, " connections and transfers of ", welcome.transfer_bytes,
                " bytes, and we need ", hello.channels, " and ", hello.transfer_bytes);
  }
  welcome_ = welcome;
  conversation_ = conversation;
  serial_ = 0;
}

Message Session::exchange(const Message& request, const posix::Deadline& deadline) {
  if (!conversation_) posix::fail("there is no connection");
  send_message(socket(), conversation_->sign(request), deadline);
  const Message reply = receive_message(socket(), deadline);
  if (!conversation_->accept(reply)) posix::fail("its message failed authentication");
  return reply;
}

wire::Status Session::ping(const posix::Deadline& deadline) {
  return expect<wire::Status>(exchange(Message::of(wire::Ping{}), deadline));
}

wire::Grant Session::ask(const wire::Ask& ask, const posix::Deadline& deadline) {
  const auto grant = expect<wire::Grant>(exchange(Message::of(ask), deadline));
  if (grant.bytes % ask.unit_bytes != 0 || grant.bytes / ask.unit_bytes > ask.units ||
      (grant.bytes == 0) == (grant.shortage == wire::Shortage::none)) {
    posix::fail("it granted something that was not asked for");
  }
  return grant;
}

Dial Session::dial(u32 channel, Remote scratch, const posix::Deadline& deadline) {
  if (!conversation_) posix::fail("there is no connection");
  const wire::Ticket ticket = conversation_->ticket({welcome_.session, channel, ++serial_});
  return {resolved_, ticket, conversation_->answer_to(ticket), scratch, deadline};
}

void Session::leave(const posix::Deadline& deadline) {
  try {
    if (!conversation_ || socket() < 0) return;
    send_message(socket(), conversation_->sign(Message::of(wire::Leave{})), deadline);
    // An exchange that was cut off may have left its reply unread.
    std::array<u8, 2 * sizeof(Message)> unread{};
    posix::receive_exactly(socket(), unread, deadline);
  } catch (const std::runtime_error&) {
    // Either the node closed the connection, as it should, or its grace period will do the rest.
  }
  disconnect();
}

}  // namespace farseal::fabric
