#include "fabric/cluster/session.h"

#include <algorithm>

#include "base/posix/random.h"
#include "fabric/tcp/control_socket.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

using wire::Message;
using wire::Reason;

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
  wire::Hello hello{posix::random_value<wire::Block>(), welcome_.session, timeout_ns_, secure::sealed_bytes,
                    wire::channels_with_management,     address_.fabric,  {}};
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
  if (const Text fault = wire::fault_in(welcome, hello); !fault.empty()) posix::fail(fault);
  welcome_ = welcome;
  conversation_ = conversation;
  serial_ = 0;
}

std::vector<Message> Session::exchange_all(std::span<const Message> requests,
                                           const posix::Deadline& deadline) {
  if (!conversation_) posix::fail("there is no connection");
  std::vector<Message> messages;
  for (const Message& request : requests) messages.push_back(conversation_->sign(request));
  send_messages(socket(), messages, deadline);
  for (Message& reply : messages) {
    reply = receive_message(socket(), deadline);
    if (!conversation_->accept(reply)) posix::fail("its message failed authentication");
  }
  return messages;
}

Message Session::exchange(const Message& request, const posix::Deadline& deadline) {
  return exchange_all({&request, 1}, deadline).front();
}

wire::Status Session::ping(const posix::Deadline& deadline) {
  return expect<wire::Status>(exchange(Message::of(wire::Ping{}), deadline));
}

wire::Grant Session::ask(const wire::Ask& ask, const posix::Deadline& deadline) {
  const auto grant = expect<wire::Grant>(exchange(Message::of(ask), deadline));
  if (const char* fault = wire::fault_in(grant, ask)) posix::fail(fault);
  return grant;
}

Dial Session::dial(u32 channel, const posix::Deadline& deadline) {
  if (!conversation_) posix::fail("there is no connection");
  const wire::Ticket ticket = conversation_->ticket({welcome_.session, channel, ++serial_});
  return {resolved_, ticket, conversation_->answer_to(ticket), deadline};
}

void Session::leave(const posix::Deadline& deadline) {
  try {
    if (!conversation_ || socket() < 0) return;
    send_message(socket(), conversation_->sign(Message::of(wire::Leave{})), deadline);
    // An exchange that was cut off may have left its replies unread.
    std::array<u8, 128 * sizeof(Message)> unread{};
    posix::receive_exactly(socket(), unread, deadline);
  } catch (const std::runtime_error&) {
    // Either the node closed the connection, as it should, or its grace period will do the rest.
  }
  disconnect();
}

}  // namespace farseal::fabric
