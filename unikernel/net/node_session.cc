#include "unikernel/net/node_session.h"

#include "fabric/extent_size.h"
#include "unikernel/machine/cores.h"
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
      protocol_(*new (platform.allocate_secret(sizeof(wire::TenantSession)))
                    wire::TenantSession(settings.tenant, settings.secret, wire::Fabric::tcp, timeout_ns)) {}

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
    fail(wire::describe_invalid(message.header));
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
    wire::Block nonce{};
    fill_random(nonce);
    send(protocol_.greet(nonce));
    step_ = Step::handshake;
  }
  if (const std::optional<Message> message = step_ != Step::connecting ? receive() : std::nullopt)
    return step_ == Step::handshake ? continue_handshake(*message) : take_reply(*message);
  if (control_ == nullptr) return;
  if (control_->is_closed() || control_->peer_has_finished()) {
    return fail(Text(control_->was_open()    ? "the connection was closed"
                     : control_->timed_out() ? "the connection timed out"
                                             : "the connection was refused"));
  }
}

void NodeSession::continue_handshake(const Message& message) {
  using Kind = wire::TenantSession::Step::Kind;
  const auto [kind, answer, fault, doubts_secret] = protocol_.advance(message);
  switch (kind) {
    case Kind::send:
      return send(answer);
    case Kind::established:
      step_ = Step::opening;
      return send(protocol_.sign(
          Message::of(wire::Open{fabric::paging_chunk_bytes, fabric::paging_channels(core_count())})));
    case Kind::broken:
      return fail(fault);
    case Kind::refused:
    case Kind::lost:
      return give_up(fault);
  }
}

void NodeSession::take_reply(const Message& reply) {
  if (const char* fault = protocol_.accept(reply)) return fail(Text(fault));
  if (const auto opened = reply.as<wire::Opened>(); opened && step_ == Step::opening) {
    if (opened->accepted == 0) return give_up(Text("it gives no chunks (its log says why)"));
    send(protocol_.sign(Message::of(wire::Ping{})));
    step_ = Step::measuring;
  } else if (const auto status = reply.as<wire::Status>(); status && step_ == Step::measuring) {
    available_bytes_ = status->available_bytes;
    step_ = Step::ready;
    if (std::exchange(was_ready_, true)) shared_block().status.counters.reconnects.add();
  } else if (const auto listing = reply.as<wire::Listing>(); listing && awaits_listing_) {
    awaits_listing_ = false;
    listing_ = listing;
  } else {
    fail(Text(wire::out_of_turn));
  }
}

void NodeSession::note_trouble(const Text& trouble, bool is_final) {
  if (is_hopeless_) return;  // whatever another channel sees next, the stop must name the first cause
  trouble_ = trouble;
  is_hopeless_ = is_final;
}

std::optional<wire::Block> NodeSession::present_ticket(Connection& connection, u32 channel) {
  if (connection.room() == 0 || std::exchange(awaits_answer_, true)) return std::nullopt;
  const wire::Ticket ticket = protocol_.next_ticket(channel);
  connection.send(wire::bytes_of(ticket));
  pump_network();
  return protocol_.answer_to(ticket);
}

void NodeSession::ask(const wire::Survey& survey) {
  awaits_listing_ = true;
  send(protocol_.sign(Message::of(survey)));
}

void NodeSession::leave() {
  if (!is_ready()) return;
  send(protocol_.sign(Message::of(wire::Leave{})));
  const u64 deadline = monotonic_ns() + leaving_ns;
  while (!control_->peer_has_finished() && !control_->is_closed() && monotonic_ns() < deadline)
    pump_network();
  give_up(Text("the session is over"));
}

}  // namespace farseal::kernel
