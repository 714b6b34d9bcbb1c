#include "loadgen/native/smt_port.h"

namespace farseal::loadgen {

std::optional<u64> SmtPort::send(std::span<const u8> request, u64 /*tag*/) {
  // SMT holds on to an RPC until it has a response, so each part of a request asks for one.
  if (apps::starts_with(request, apps::part_magic)) {
    part_.assign(request.begin(), request.end());
    part_[offsetof(apps::Part, flags)] |= apps::Part::wants_receipt;
    request = part_;
  }
  if (!station_.endpoint.has_session(session_) || !station_.endpoint.call(session_, request))
    return std::nullopt;
  unstamped_.push_back(id_of(request));
  return now_ns();
}

void SmtPort::flush() {
  for (const u64 id : unstamped_) loop_.stamp_sent(id, id, now_ns());
  unstamped_.clear();
  station_.flush();
}

// A failed RPC, or one that the server gave up, stays lost.
std::optional<SmtPort::Received> SmtPort::receive(std::span<u8, fabric::max_packet_bytes> reply) {
  while (const std::optional<smt::Event> event = station_.endpoint.next_event()) {
    if (event->kind == smt::Event::Kind::failure && (event->rpc.id == 0 || event->text() == smt::no_answer))
      ++refusals_;
    if (event->kind != smt::Event::Kind::response || event->bytes().empty()) continue;
    if (apps::starts_with(event->bytes(), apps::part_magic)) continue;  // a receipt
    const std::span<const u8> bytes = event->bytes().first(std::min(event->bytes().size(), reply.size()));
    copy_bytes(bytes, reply.data());
    loop_.stamp_received(id_of(bytes), now_ns());
    return Received{bytes.size(), now_ns(), 0};
  }
  return std::nullopt;
}

}  // namespace farseal::loadgen
