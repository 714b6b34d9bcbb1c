#include "unikernel/net/node_session.h"

#include "fabric/extent_size.h"
#include "fabric/wire/tenant.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/net/ports.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

using wire::Message;

constexpr u64 rest_ns = 50 * ns_per_millisecond;
constexpr u64 leaving_ns = 500 * ns_per_millisecond;
constexpr u32 keep_alive_s = 10;
constexpr size_t control_buffer_bytes = 4 * kib;

}  // namespace

NodeSession::NodeSession(Platform& platform, const NodeSettings& settings, u64 timeout_ns)
    : settings_(settings),
      hello_{{},
             0,
             timeout_ns,
             secure::sealed_bytes,
             wire::channels_with_management,
             wire::Fabric::tcp,
             settings.tenant},
      conversation_(static_cast<wire::Conversation*>(platform.allocate_secret(sizeof(wire::Conversation)))) {}

void NodeSession::fail(const Text& why) {
  note_trouble(Text(": ", why), false);
  if (control_ != nullptr) std::exchange(control_, nullptr)->abandon(true);
  step_ = Step::resting;
  rest_until_ns_ = monotonic_ns() + rest_ns;
  awaits_answer_ = awaits_listing_ = false;
  listing_.reset();
  ++generation_;
}

void NodeSession::give_up(const Text& why) {
  fail(why);
  is_hopeless_ = true;
}

Connection* NodeSession::dial(size_t buffer_bytes) {
  PortClaim claim;  // the connection itself then keeps others off the port
  Connection* connection = nullptr;
  if (has_route_to(settings_.address.address) && claim.take(Protocol::tcp, {own_address().address, 0}))
    connection = Connection::dial_for_kernel(claim.endpoint(), settings_.address, buffer_bytes);
  claim.release();
  if (connection == nullptr) {
    fail(Text(has_route_to(settings_.address.address) ? "the program has taken every port"
                                                      : "there is no route to it"));
    return nullptr;
  }
  connection->tune(true, keep_alive_s);
  pump_network();
  return connection;
}

void NodeSession::send(const Message& message) {
  control_->send(wire::bytes_of(message.header));
  control_->send(std::span(message.body).first(message.header.body_bytes));
  control_->send(message.tag);
  pump_network();
}

std::optional<Message> NodeSession::receive() {
  Message message;
  const std::span<u8> header = wire::writable_bytes_of(message.header);
  if (control_->peek(header) < header.size()) return std::nullopt;
  if (!wire::is_valid(message.header)) {
    fail(Text("it does not speak version ", wire::version, " of Farseal's protocol"));
    return std::nullopt;
  }
  if (control_->received() < header.size() + message.header.body_bytes + message.tag.size())
    return std::nullopt;
  for (const std::span<u8> part :
       {header, std::span(message.body).first(message.header.body_bytes), std::span<u8>(message.tag)})
    control_->receive_whole(part);
  return message;
}

void NodeSession::advance() {
  if (step_ == Step::resting) {
    if (is_hopeless_ || monotonic_ns() < rest_until_ns_) return;
    control_ = dial(control_buffer_bytes);
    if (control_ == nullptr) return;
    step_ = Step::connecting;
  }
  if (step_ == Step::connecting && control_->room() > 0) {
    fill_random(hello_.nonce);
    send(Message::of(hello_));
    step_ = Step::greeting;
  }
  if (const std::optional<Message> message = receive()) return handle(*message);
  if (control_ == nullptr) return;
  if (control_->is_closed() || control_->peer_has_finished()) {
    return fail(Text(control_->was_open()    ? "the connection was closed"
                     : control_->timed_out() ? "the connection timed out"
                                             : "the connection was refused"));
  }
}

void NodeSession::handle(const Message& message) {
  const bool is_genuine = step_ > Step::greeting && conversation_->accept(message);
  if (const auto refusal = message.as<wire::Refusal>()) return handle_refusal(refusal->reason, is_genuine);
  if (const auto challenge = message.as<wire::Challenge>(); challenge && step_ == Step::greeting) {
    new (conversation_) wire::Conversation(wire::Side::tenant, settings_.secret, hello_, *challenge);
    send(conversation_->sign(Message::of(wire::Proof{})));
    step_ = Step::proving;
  } else if (!is_genuine) {
    fail(Text("authentication failed: it does not know the credential's secret"));
  } else if (const auto welcome = message.as<wire::Welcome>(); welcome && step_ == Step::proving) {
    if (const Text fault = wire::fault_in(*welcome, hello_); !fault.empty()) return give_up(fault);
    hello_.session = welcome->session;
    if (welcome->channels < hello_.channels)
      return give_up(Text("it is of an earlier release, and has no chunks"));
    send(conversation_->sign(Message::of(wire::Open{fabric::paging_chunk_bytes, fabric::paging_channels})));
    step_ = Step::opening;
  } else if (const auto opened = message.as<wire::Opened>(); opened && step_ == Step::opening) {
    if (opened->accepted == 0) return give_up(Text("it gives no chunks (its log says why)"));
    send(conversation_->sign(Message::of(wire::Ping{})));
    step_ = Step::measuring;
  } else if (const auto status = message.as<wire::Status>(); status && step_ == Step::measuring) {
    available_bytes_ = status->available_bytes;
    step_ = Step::ready;
    if (std::exchange(was_ready_, true)) shared_block().status.counters.reconnects.add();
  } else if (const auto listing = message.as<wire::Listing>(); listing && awaits_listing_) {
    awaits_listing_ = false;
    listing_ = listing;
  } else {
    fail(Text("it sent a message out of turn"));
  }
}

// Once there is a session, only the node's own word ends it.
void NodeSession::handle_refusal(wire::Reason reason, bool is_genuine) {
  if (hello_.session == 0 || is_genuine) return give_up(Text(describe(reason)));
  fail(Text(describe(reason)));
}

void NodeSession::note_trouble(const Text& trouble, bool is_final) {
  if (is_hopeless_) return;  // whatever another channel sees next, the stop must name the first cause
  trouble_ = trouble;
  is_hopeless_ = is_final;
}

std::optional<wire::Block> NodeSession::present_ticket(Connection& connection, u32 channel) {
  if (connection.room() == 0 || std::exchange(awaits_answer_, true)) return std::nullopt;
  const wire::Ticket ticket = conversation_->ticket({hello_.session, channel, ++serial_});
  connection.send(wire::bytes_of(ticket));
  pump_network();
  return conversation_->answer_to(ticket);
}

void NodeSession::ask(const wire::Survey& survey) {
  awaits_listing_ = true;
  send(conversation_->sign(Message::of(survey)));
}

void NodeSession::leave() {
  if (!is_ready()) return;
  send(conversation_->sign(Message::of(wire::Leave{})));
  const u64 deadline = monotonic_ns() + leaving_ns;
  while (!control_->peer_has_finished() && !control_->is_closed() && monotonic_ns() < deadline)
    pump_network();
  give_up(Text("the session is over"));
}

}  // namespace farseal::kernel
