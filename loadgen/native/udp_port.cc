#include "loadgen/native/udp_port.h"

#include <algorithm>

#include "base/posix/clock.h"
#include "base/posix/error.h"

namespace farseal::loadgen {
namespace {

// A busy port reads its send stamps this many at a time. They take up the socket's receive buffer meanwhile.
constexpr u32 stamps_per_read = 8;

}  // namespace

UdpPort::UdpPort(const UdpSettings& settings, LoadLoop& loop)
    : settings_(settings), loop_(loop), requests_(settings.socket, batch_size) {
  if (settings.capture_file >= 0) capture_.emplace(settings.capture_file, settings.socket);
  // Coalesced replies would all get the NIC's stamp of the first, which makes the others look early.
  udp::allow_coalescing(settings.socket, settings.stamper != Stamper::nic);
  loop.expect_send_stamps();
  restart_stamps();
}

void UdpPort::collect() {
  if (stamps_seen_ != sends_made_ && (!sent_in_last_flush_ || sends_since_stamps_read_ >= stamps_per_read)) {
    collect_send_stamps();
  }
  if (messages_opened_ >= messages_collected_) {
    messages_opened_ = 0;
    // The open message's bytes are about to be overwritten, unless some have yet to be delivered.
    const bool is_done = open_.delivered == open_.count;
    messages_collected_ = is_done ? replies_.receive(settings_.socket) : 0;
    if (messages_collected_ < 0) note_failure(errno, "receive replies");
  }
  realtime_ns_ = posix::clock_ns(CLOCK_REALTIME);
  now_ns_ = posix::monotonic_ns();
}

bool UdpPort::open_next_message() {
  if (messages_opened_ >= messages_collected_) return false;
  const msghdr& message = replies_.message(messages_opened_);
  const udp::Datagrams replies = replies_.datagrams(messages_opened_++);
  // A reply counts from when the kernel had it, however long this thread took to look.
  const u64 kernel_ns = stamp_of(message, Stamper::kernel);
  const u64 age_ns = kernel_ns != 0 && kernel_ns < realtime_ns_ ? realtime_ns_ - kernel_ns : 0;
  open_ = {.replies = replies,
           .count = replies.count(),
           .delivered = 0,
           .wire_ns = stamp_of(message, settings_.stamper),
           .arrived_ns = now_ns_ - std::min(age_ns, now_ns_),
           .arrived_realtime_ns = realtime_ns_ - age_ns};
  return true;
}

std::optional<UdpPort::Received> UdpPort::receive(std::span<u8, fabric::max_packet_bytes> reply) {
  if (open_.delivered == open_.count && !open_next_message()) return std::nullopt;
  const std::span<const u8> whole = open_.replies[open_.delivered++];
  const std::span<const u8> datagram = whole.first(std::min(whole.size(), reply.size()));
  copy_bytes(datagram, reply.data());
  loop_.stamp_received(id_of(datagram), open_.wire_ns);
  if (capture_) capture_->add(PacketCapture::Direction::received, datagram, open_.arrived_realtime_ns);
  return Received{datagram.size(), open_.arrived_ns, 0};
}

std::optional<u64> UdpPort::send(std::span<const u8> request, u64 /*tag*/) {
  if (!requests_.has_room()) return std::nullopt;
  requests_.add(request);
  return now_ns_;
}

void UdpPort::flush() {
  sent_in_last_flush_ = !requests_.empty();
  while (!requests_.empty()) {
    const udp::SendBatch::Attempt attempt = requests_.send();
    for (const udp::Datagrams& sent : attempt.sent) note_sent(sent);
    if (attempt.refused) restart_stamps();  // some kernels spend a stamp's number on a send that fails
    if (attempt.error != 0) return note_failure(attempt.error, "send requests");
  }
}

void UdpPort::finish() {
  collect_send_stamps();
  if (capture_) capture_->flush();
}

// The kernel numbers send stamps from 0 each time that they are turned on.
void UdpPort::restart_stamps() {
  collect_send_stamps();
  const u32 wanted = socket_flags(settings_.stamper);
  for (const u32 flags : {wanted & ~u32{SOF_TIMESTAMPING_OPT_ID}, wanted}) {
    posix::checked(setsockopt(settings_.socket, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof(flags)),
                   "turn on the socket's timestamps");
  }
  sends_made_ = stamps_seen_ = 0;
}

void UdpPort::collect_send_stamps() {
  sends_since_stamps_read_ = 0;
  for (int count = batch_size; count == batch_size;) {
    count = send_stamps_.receive(settings_.socket, MSG_ERRQUEUE);
    for (int index = 0; index < count; ++index) {
      const msghdr& message = send_stamps_.message(index);
      const std::optional<u32> number = stamped_send_of(message);
      if (!number || sends_made_ - *number - 1 >= remembered_sends) continue;
      stamps_seen_ = *number + 1;
      const Send& send = sends_[*number % remembered_sends];
      if (send.first_id == 0) continue;  // the stamp is from an earlier run
      loop_.stamp_sent(send.first_id, send.last_id, stamp_of(message, settings_.stamper));
    }
  }
}

void UdpPort::note_sent(const udp::Datagrams& requests) {
  const size_t count = requests.count();
  sends_[sends_made_++ % remembered_sends] = {id_of(requests[0]), id_of(requests[count - 1])};
  ++sends_since_stamps_read_;
  if (!capture_) return;
  for (size_t index = 0; index < count; ++index) {
    capture_->add(PacketCapture::Direction::sent, requests[index], realtime_ns_);
  }
}

void UdpPort::note_failure(int error, const char* action) {
  if (error == ECONNREFUSED || error == EHOSTUNREACH) {
    ++refusals_;
  } else if (error != EAGAIN && error != ENOBUFS && error != EINTR && error != EMSGSIZE) {
    // EMSGSIZE reports a smaller path, for which the kernel fragments the next try.
    errno = error;
    posix::checked(-1, action);
  }
}

}  // namespace farseal::loadgen
