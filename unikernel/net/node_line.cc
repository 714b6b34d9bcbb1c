#include "unikernel/net/node_line.h"

#include "fabric/wire/tenant.h"

#include "unikernel/net/node_session.h"

namespace farseal::kernel {

bool NodeLine::is_open() const {
  return connection_ != nullptr && generation_ == session_.generation() && is_admitted_;
}

bool NodeLine::open() {
  if (!session_.is_ready()) return false;
  if (connection_ == nullptr || generation_ != session_.generation()) {
    if (connection_ != nullptr) connection_->abandon(true);
    generation_ = session_.generation();
    connection_ = session_.dial(buffer_bytes_);
    answer_.reset();
    is_admitted_ = false;
    sent_ = answered_ = 0;
  }
  if (connection_ == nullptr) return false;
  if (!answer_) answer_ = session_.present_ticket(*connection_, channel_);
  if (wire::Block heard{}; answer_ && !is_admitted_ && connection_->receive_whole(heard)) {
    if (!secure::same_tag(heard, *answer_)) return fail("a data connection failed authentication");
    session_.note_answer();
    is_admitted_ = true;
  }
  if (connection_->is_closed() || connection_->peer_has_finished()) return fail("the connection was closed");
  return is_admitted_;
}

bool NodeLine::fail(const char* why) {
  session_.fail(Text(why));
  return false;
}

bool NodeLine::send(wire::Request request, std::span<const u8> payload) {
  if (connection_->room() < sizeof(request) + payload.size()) return false;
  request.serial = sent_++;
  connection_->send(wire::bytes_of(request));
  connection_->send(payload);
  return true;
}

bool NodeLine::receive(std::span<u8> payload) {
  wire::Reply reply{};
  if (connection_->peek(wire::writable_bytes_of(reply)) < sizeof(reply)) return false;
  if (outstanding() == 0) return fail(wire::out_of_turn);
  if (const char* fault = wire::fault_in(reply, answered_)) return fail(fault);
  if (connection_->received() < sizeof(reply) + payload.size()) return false;
  connection_->consume(sizeof(reply));
  connection_->receive_whole(payload);
  ++answered_;
  return true;
}

}  // namespace farseal::kernel
