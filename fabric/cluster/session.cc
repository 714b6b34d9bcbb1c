#include "fabric/cluster/session.h"

#include <algorithm>

#include "base/posix/random.h"
#include "fabric/tcp/control_socket.h"
#include "fabric/wire/tenant.h"

namespace farseal::fabric {
namespace {

using wire::Message;
using Step = wire::TenantSession::Step;

wire::TenantName name_of(const Credential& credential) {
  wire::TenantName name{};
  credential.name.copy(name.data(), wire::longest_tenant_name);
  return name;
}

bool may_pass(wire::Reason reason) {
  return reason == wire::Reason::draining || reason == wire::Reason::too_many_sessions;
}

}  // namespace

Session::Session(NodeAddress address, const Credential& credential, u64 timeout_ns)
    : address_(std::move(address)),
      at_start_(credential),
      protocol_(name_of(credential), offered_.secret, address_.fabric, timeout_ns) {}

void Session::open_socket(const posix::Deadline& deadline) {
  // The memory is on one machine, whatever its name has come to mean since.
  const auto candidates =
      is_open() ? std::vector{resolved_} : resolver_.resolve(address_.host, address_.port, deadline);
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

Message Session::reopen(const posix::Deadline& deadline) {
  disconnect();
  const Message hello = protocol_.greet(posix::random_value<wire::Block>());
  open_socket(deadline);
  return hello;
}

Step Session::shake_hands(const Message& hello, const Credential& credential,
                          const posix::Deadline& deadline) {
  offered_ = credential;
  Step step{Step::Kind::send, hello};
  try {
    while (step.kind == Step::Kind::send) {
      send_message(socket(), step.message, deadline);
      const Message answer = receive_message(socket(), deadline);
      step = protocol_.advance(answer);
      const auto refusal = answer.as<wire::Refusal>();
      if (refusal && may_pass(refusal->reason)) posix::fail(step.fault);
    }
  } catch (const BadMessage& error) {
    throw Refused(error.what());
  }
  if (step.kind == Step::Kind::established) accepted_ = credential;
  return step;
}

// In a rotation the credential's file and each node change at different times, so two secrets may be tried.
// A session resumes with the secret that opened it, unless the node has restarted and knows only the new one.
void Session::connect(const posix::Deadline& deadline) {
  const Message hello = reopen(deadline);  // first, so that a node that is down costs no read of the file
  const bool resumes = is_open();
  const Credential first = resumes ? accepted_ : read_again(at_start_).value_or(at_start_);
  Step step = shake_hands(hello, first, deadline);
  if (step.doubts_secret) {
    const Credential second = resumes ? read_again(at_start_).value_or(first) : at_start_;
    if (!secure::same_tag(second.secret, first.secret)) {
      if (const Step retried = shake_hands(reopen(deadline), second, deadline); !retried.doubts_secret)
        step = retried;
    }
  }
  if (step.kind == Step::Kind::lost) throw Lost(step.fault.c_str());
  if (step.kind != Step::Kind::established) throw Refused(step.fault.c_str());
}

void Session::require_connection() const {
  if (!protocol_.is_established()) posix::fail("there is no connection");
}

std::vector<Message> Session::exchange_all(std::span<const Message> requests,
                                           const posix::Deadline& deadline) {
  require_connection();
  std::vector<Message> messages;
  for (const Message& request : requests) messages.push_back(protocol_.sign(request));
  send_messages(socket(), messages, deadline);
  for (Message& reply : messages) {
    reply = receive_message(socket(), deadline);
    if (const char* fault = protocol_.accept(reply)) posix::fail(fault);
  }
  return messages;
}

Message Session::exchange(const Message& request, const posix::Deadline& deadline) {
  return exchange_all({&request, 1}, deadline).front();
}

wire::Status Session::ping(const posix::Deadline& deadline, const wire::Ping& report) {
  return expect<wire::Status>(exchange(Message::of(report), deadline));
}

wire::Grant Session::ask(const wire::Ask& ask, const posix::Deadline& deadline) {
  const auto grant = expect<wire::Grant>(exchange(Message::of(ask), deadline));
  if (const char* fault = wire::fault_in(grant, ask)) posix::fail(fault);
  return grant;
}

Dial Session::dial(u32 channel, const posix::Deadline& deadline) {
  require_connection();
  const wire::Ticket ticket = protocol_.next_ticket(channel);
  return {resolved_, ticket, protocol_.answer_to(ticket), deadline};
}

void Session::leave(const posix::Deadline& deadline) {
  try {
    if (!protocol_.is_established() || socket() < 0) return;
    send_message(socket(), protocol_.sign(Message::of(wire::Leave{})), deadline);
    // An exchange that was cut off may have left its replies unread.
    std::array<u8, 128 * sizeof(Message)> unread{};
    posix::receive_exactly(socket(), unread, deadline);
  } catch (const std::runtime_error&) {
    // Either the node closed the connection, as it should, or its grace period will do the rest.
  }
  disconnect();
}

}  // namespace farseal::fabric
