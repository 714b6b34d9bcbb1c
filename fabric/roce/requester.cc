#include "fabric/roce/requester.h"

#include <bit>
#include <utility>

namespace farseal::roce {
namespace {

using Kind = Acknowledgement::Kind;

// The codes from 2 up go 20 us, 30, 40, 60, 80, 120 and so on, and 0 comes after 31.
u64 not_ready_ns(u8 code) {
  constexpr u64 unit_ns = 10'000;
  const u32 step = code == 0 ? 32 : code;
  return step == 1 ? unit_ns : (2 + step % 2) * unit_ns << (step / 2 - 1);
}

Opcode write_opcode(bool is_first, bool is_last) {
  if (is_first) return is_last ? Opcode::write_only : Opcode::write_first;
  return is_last ? Opcode::write_last : Opcode::write_middle;
}

}  // namespace

void Requester::start(const Work& work) {
  if (started_ - taken_ == depth) break_with("too many transfers were started at once");
  if (work.length == 0 || work.length > longest_work) break_with("a transfer had a bad length");
  if (fault_ != nullptr) return;
  const u32 packets = (work.length + path_.mtu - 1) / path_.mtu;
  at(started_) = {.work = work,
                  .first = started_end_,
                  .end = started_end_ + packets,
                  .missing = work.reading ? (1U << packets) - 1 : 0,
                  .fence = work.reading ? 0 : fence_for(work)};
  started_end_ += packets;
  ++started_;
}

// A read that is asked for again gives what the memory holds by then, so a write to the same bytes must wait
// for it. Two keys may reach the same bytes.
u64 Requester::fence_for(const Work& write) {
  for (u64 serial = started_; serial != done_; --serial) {
    const Work& earlier = at(serial - 1).work;
    if (earlier.reading && (write.address - earlier.address < earlier.length ||
                            earlier.address - write.address < write.length)) {
      return serial;
    }
  }
  return 0;
}

std::optional<u64> Requester::take_finished() {
  if (fault_ != nullptr || taken_ == done_) return std::nullopt;
  has_news_.store(taken_ + 1 != done_, std::memory_order_relaxed);
  return at(taken_++).work.id;
}

void Requester::break_with(const char* fault) {
  if (fault_ == nullptr) fault_ = fault;
  has_news_.store(true, std::memory_order_relaxed);
}

u64 Requester::advance(u64 now_ns) {
  if (fault_ == nullptr && now_ns >= timer_.due_ns()) {
    if (!timer_.back_off(now_ns))
      break_with(is_paused_ ? "its RDMA device is never ready" : "its RDMA device no longer answers");
    path_.peer.mac = sender_.port().next_hop(path_.peer.address).value_or(path_.peer.mac);
    is_paused_ = false;
    go_back();
  }
  return flush(now_ns);
}

u64 Requester::flush(u64 now_ns) {
  if (fault_ != nullptr) return never;
  for (; !is_paused_ && cursor_ != started_; ++cursor_) {
    Request& request = at(cursor_);
    if (cursor_ == sent_ && !admit(request, now_ns)) break;
    if (!send_rest_of(request)) return now_ns;
  }
  return timer_.due_ns();
}

// A request leaves whole or not at all, so the window never holds back the packet that asks for an ACK.
bool Requester::admit(Request& request, u64 now_ns) {
  if (done_ == sent_) {
    timer_.restart(now_ns);
  } else if (done_ < request.fence || request.end - at(done_).first > window_ ||
             (request.work.reading && reads_in_flight_ == path_.most_reads)) {
    return false;
  }
  reads_in_flight_ += request.work.reading ? 1 : 0;
  request.sent_ns = now_ns;
  ++sent_;
  return true;
}

// False if the port has run out of room.
bool Requester::send_rest_of(const Request& request) {
  if (request.work.reading) {
    if (request.missing == 0) return true;
    if (!send(Opcode::read_request, request.first + std::countr_zero(request.missing), request, {}))
      return false;
    sent_end_ = std::max(sent_end_, request.end);
    return true;
  }
  const std::span<const u8> bytes(request.work.local, request.work.length);
  for (next_packet_ = std::max({next_packet_, request.first, executed_}); next_packet_ < request.end;) {
    const std::span<const u8> rest = bytes.subspan((next_packet_ - request.first) * path_.mtu);
    if (!send(write_opcode(next_packet_ == request.first, next_packet_ + 1 == request.end), next_packet_,
              request, rest.first(std::min<size_t>(rest.size(), path_.mtu)))) {
      return false;
    }
    sent_end_ = std::max(sent_end_, ++next_packet_);
  }
  return true;
}

bool Requester::send(Opcode opcode, u64 number, const Request& request, std::span<const u8> payload) {
  const Work& work = request.work;
  const u64 offset = (number - request.first) * path_.mtu;
  const RemoteAccess access{work.address + offset, work.key, work.length - offset};
  const Envelope envelope{opcode, path_.peer_queue_pair, static_cast<u32>(path_.first_sequence + number),
                          work.reading || number + 1 == request.end};
  return sender_.send(path_.peer, path_.own_queue_pair, envelope,
                      bytes_of(access).first(work.reading || offset == 0 ? sizeof(access) : 0), payload);
}

void Requester::receive(const Packet& packet, u64 now_ns) {
  const Opcode opcode = packet.envelope.opcode;
  if (fault_ != nullptr || done_ == sent_ || opcode < Opcode::read_response_first ||
      opcode > Opcode::acknowledge) {
    return;
  }
  // One that is older than the oldest request comes out as far ahead.
  const u64 oldest = at(done_).first;
  const u64 number = oldest + ((packet.envelope.sequence - path_.first_sequence - oldest) & number_mask);
  if (number >= sent_end_) return;

  std::span<const u8> body = packet.body;
  const std::optional<Acknowledgement> verdict =
      opcode == Opcode::read_response_middle ? Acknowledgement() : take<Acknowledgement>(body);
  if (!verdict) return;
  if (verdict->kind() != Kind::ack) return receive_refusal(number, *verdict, now_ns);
  if (opcode == Opcode::acknowledge) {
    note_executed(number + 1, now_ns);
  } else {
    receive_response(number, body, now_ns);
  }
  retire(now_ns);
  // The responder answers in order, so it has answered the awaited read too: an implied NAK.
  if (done_ != sent_ && oldest_awaited() <= number) go_back_for(oldest_awaited());
}

u64 Requester::oldest_awaited() {
  const Request& oldest = at(done_);
  return oldest.work.reading ? oldest.first + std::countr_zero(oldest.missing) : executed_;
}

// Responses are kept in whatever order they come. Their number says where they belong, and their opcode does
// not: responders differ in which they give to the first packet of a read that is resumed.
void Requester::receive_response(u64 number, std::span<const u8> payload, u64 now_ns) {
  u64 serial = done_;
  while (at(serial).end <= number) ++serial;
  Request& read = at(serial);
  const u32 index = number - read.first;
  const u32 offset = index * path_.mtu;
  if (!read.work.reading || payload.size() != std::min(read.work.length - offset, path_.mtu))
    return break_with("its RDMA device gave a response that fits no request");
  if ((read.missing >> index & 1) == 0) return;
  copy_bytes(payload, read.work.local + offset);
  read.missing &= ~(1U << index);
  executed_ = std::max(executed_, read.end);
  if (serial == done_ && !is_paused_) timer_.restart(now_ns);
}

// Each refusal also acknowledges all that came before the refused packet.
void Requester::receive_refusal(u64 number, Acknowledgement refusal, u64 now_ns) {
  const bool is_not_ready = refusal.kind() == Kind::not_ready;
  if (!is_not_ready && refusal.kind() != Kind::nak) return;
  if (!is_not_ready && refusal.code() != Acknowledgement::out_of_sequence) {
    return break_with(refusal.code() == Acknowledgement::access_error ? "it refused access to its memory"
                                                                      : "its RDMA device failed a request");
  }
  if (number < executed_ && !is_not_ready) return;  // it was overtaken by the answer to a retry
  note_executed(number, now_ns);
  retire(now_ns);
  if (done_ == sent_) return;
  if (!is_not_ready) return go_back_for(number);
  if (!std::exchange(is_paused_, true)) timer_.postpone(now_ns + not_ready_ns(refusal.code()));
}

void Requester::note_executed(u64 end, u64 now_ns) {
  if (end <= executed_) return;
  executed_ = end;
  if (!at(done_).work.reading && !is_paused_) timer_.restart(now_ns);
}

void Requester::retire(u64 now_ns) {
  const u64 before = done_;
  for (; done_ != sent_ && at(done_).missing == 0 && at(done_).end <= executed_; ++done_) {
    reads_in_flight_ -= at(done_).work.reading ? 1 : 0;
    window_ = std::min(window_ + 1, widest_window);
  }
  if (done_ == before) return;
  has_news_.store(true, std::memory_order_relaxed);
  if (const u64 sent_ns = at(done_ - 1).sent_ns; done_ > sent_once_from_ && now_ns > sent_ns)
    timer_.measure(now_ns - sent_ns);
  cursor_ = std::max(cursor_, done_);
  if (done_ == sent_) {
    is_paused_ = false;
    timer_.stop();
  } else if (!is_paused_) {
    timer_.restart(now_ns);
  }
}

// Everything that follows a lost packet tells of the same loss. If the retry is lost too, the timer acts.
void Requester::go_back_for(u64 number) {
  if (std::exchange(gone_back_for_, number) != number) go_back();
}

void Requester::go_back() {
  cursor_ = done_;
  next_packet_ = 0;
  sent_once_from_ = sent_;
  window_ = std::max(window_ / 2, narrowest_window);
}

}  // namespace farseal::roce
