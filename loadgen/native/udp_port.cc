#include "loadgen/native/udp_port.h"

#include <algorithm>

#include "base/posix/clock.h"
#include "base/posix/error.h"

namespace farseal::loadgen {

UdpPort::UdpPort(const UdpSettings& settings, LoadLoop& loop) : settings_(settings), loop_(loop) {
  if (settings.capture_file >= 0) capture_.emplace(settings.capture_file, settings.socket);
  restart_stamps();
}

void UdpPort::collect() {
  if (stamps_seen_ != stamps_asked_) collect_send_stamps();
  delivered_ = 0;
  collected_ = replies_.receive(settings_.socket);
  if (collected_ < 0) note_failure("receive replies");
  realtime_ns_ = posix::clock_ns(CLOCK_REALTIME);
  now_ns_ = posix::monotonic_ns();
}

std::optional<UdpPort::Received> UdpPort::receive(std::span<u8, fabric::max_packet_bytes> reply) {
  if (delivered_ >= collected_) return std::nullopt;
  const msghdr& message = replies_.message(delivered_);
  const std::span<const u8> datagram = replies_.received(delivered_++);
  copy_bytes(datagram, reply.data());
  if (const u64 id = id_of(datagram); is_stamped(id)) {
    loop_.stamp_received(id, stamp_of(message, settings_.stamper));
  }

  // A reply counts from when the kernel had it, however long this thread took to look.
  const u64 arrived_ns = stamp_of(message, Stamper::kernel);
  const u64 age_ns = arrived_ns != 0 && arrived_ns < realtime_ns_ ? realtime_ns_ - arrived_ns : 0;
  if (capture_) capture_->add(PacketCapture::Direction::received, datagram, realtime_ns_ - age_ns);
  return Received{datagram.size(), now_ns_ - std::min(age_ns, now_ns_), 0};
}

std::optional<u64> UdpPort::send(std::span<const u8> request, u64 /*tag*/) {
  if (staged_ == batch_size || flushed_ > 0) return std::nullopt;
  copy_bytes(request, requests_.buffer(staged_).data());
  msghdr& message = requests_.prepare(staged_++, request.size());
  if (is_stamped(id_of(request))) {
    udp::set_control(message, SOL_SOCKET, SO_TIMESTAMPING, send_flags(settings_.stamper));
  }
  return now_ns_;
}

void UdpPort::flush() {
  if (staged_ == 0) return;
  const int sent = requests_.send(settings_.socket, flushed_, staged_);
  if (sent < 0) note_failure("send requests");
  for (int count = 0; count < sent; ++count) note_sent(requests_.prepared(flushed_++));
  if (flushed_ == staged_) {
    flushed_ = staged_ = 0;
  } else if (is_stamped(id_of(requests_.prepared(flushed_)))) {
    restart_stamps();  // some kernels spend a stamp's number on a send that fails
  }
}

void UdpPort::finish() {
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
  stamps_asked_ = stamps_seen_ = 0;
}

void UdpPort::collect_send_stamps() {
  for (int count = batch_size; count == batch_size;) {
    count = send_stamps_.receive(settings_.socket, MSG_ERRQUEUE);
    for (int index = 0; index < count; ++index) {
      const msghdr& message = send_stamps_.message(index);
      const std::optional<u32> number = stamped_send_of(message);
      if (!number || stamps_asked_ - *number - 1 >= remembered_stamps) continue;
      stamps_seen_ = *number + 1;
      loop_.stamp_sent(stamped_ids_[*number % remembered_stamps], stamp_of(message, settings_.stamper));
    }
  }
}

void UdpPort::note_sent(std::span<const u8> request) {
  if (const u64 id = id_of(request); is_stamped(id)) stamped_ids_[stamps_asked_++ % remembered_stamps] = id;
  if (capture_) capture_->add(PacketCapture::Direction::sent, request, realtime_ns_);
}

void UdpPort::note_failure(const char* action) {
  if (errno == ECONNREFUSED || errno == EHOSTUNREACH) {
    ++refusals_;
  } else if (errno != EAGAIN && errno != ENOBUFS && errno != EINTR && errno != EMSGSIZE) {
    // EMSGSIZE reports a smaller path, for which the kernel fragments the next try.
    posix::checked(-1, action);
  }
}

}  // namespace farseal::loadgen
