#include "unikernel/net/udp_port.h"

#include <cerrno>

#include "unikernel/net/icmp.h"
#include "unikernel/net/neighbours.h"

namespace farseal::kernel {
namespace {

std::array<u8, 64 * kib> outgoing;

size_t cost_of(size_t bytes) { return bytes + sizeof(UdpPort::Datagram); }

}  // namespace

void UdpPort::open(PortClaim& claim, Observer* observer) {
  claim_ = &claim;
  observer_ = observer;
  claim.udp_port = this;
}

void UdpPort::close() {
  if (claim_ != nullptr) claim_->udp_port = nullptr;
  while (peek() != nullptr) pop();
}

void UdpPort::pop() {
  held_bytes_ -= cost_of(peek()->bytes.size());
  delete queue_.pop_front();
}

void UdpPort::send(IpHeader header, u16 remote_port, std::span<const u8> bytes) {
  header.protocol = claim_->binding.protocol;
  if (header.source.is_any()) header.source = source_for(header.destination);
  const u16 own_port = claim_->binding.local.port;
  const size_t length = udp_header_bytes + bytes.size();
  const size_t covered = sent_coverage != 0 ? std::min(sent_coverage, length) : length;
  const bool stays = is_own(header.destination);
  if (stays || is_broadcast(header.destination)) {
    const bool is_heard = deliver(header, own_port, remote_port, {bytes, covered});
    if (stays && !is_heard)
      hear_unreachable(header.protocol, {header.source, own_port}, {header.destination, remote_port},
                       ECONNREFUSED);
    if (stays) return;
  }
  put_number(outgoing, 0, 4, u32{own_port} << 16 | remote_port);
  put_number(outgoing, 4, 4, covered << 16);
  copy_bytes(bytes, &outgoing[udp_header_bytes]);
  const u16 sum = checksum(std::span(outgoing).first(covered), header, length);
  put_number(outgoing, 6, 2, sum != 0 ? sum : 0xffff);  // 0 would say that there is none
  send_packet(header, std::span(outgoing).first(length));
}

void UdpPort::enqueue(const IpHeader& header, u16 from, const UdpContents& contents) {
  const bool is_partly_covered = contents.covered_bytes < udp_header_bytes + contents.bytes.size();
  if (is_partly_covered && least_coverage && (least_coverage == 0 || contents.covered_bytes < least_coverage))
    return;
  auto* datagram = held_bytes_ < capacity_bytes ? new Datagram : nullptr;
  if (datagram == nullptr || !datagram->bytes.resize(contents.bytes.size())) return delete datagram;
  datagram->header = header;
  datagram->senders_port = from;
  copy_bytes(contents.bytes, datagram->bytes.data());
  queue_.push_back(*datagram);
  held_bytes_ += cost_of(contents.bytes.size());
  ++ever_received_;
  refresh_later(observer_);
}

bool UdpPort::deliver(const IpHeader& header, u16 from, u16 to, const UdpContents& contents) {
  const IpEndpoint local{header.destination, to};
  const IpEndpoint remote{header.source, from};
  const auto give = [&](const PortClaim& claim) { claim.udp_port->enqueue(header, from, contents); };
  if (!is_own(local.address)) {
    PortClaim::for_each_receiver(header.protocol, local, remote, give);
    return true;
  }
  const PortClaim* claim = PortClaim::best_receiver(header.protocol, local, remote);
  if (claim != nullptr) give(*claim);
  return claim != nullptr;
}

void UdpPort::receive(const Packet& packet, u64 now_ns) {
  const std::optional<UdpContents> contents = udp_contents_of(packet);
  if (contents && !deliver(packet, packet.from().port, packet.to().port, *contents))
    refuse_datagram(packet, now_ns);
}

void UdpPort::hear_unreachable(Protocol protocol, const IpEndpoint& local, const IpEndpoint& remote,
                               int error) {
  const PortClaim* claim = PortClaim::best_receiver(protocol, local, remote);
  if (claim == nullptr || !(claim->udp_port->hears_all_errors || (claim->peer && error == ECONNREFUSED)))
    return;
  claim->udp_port->error = error;
  refresh_later(claim->udp_port->observer_);
}

}  // namespace farseal::kernel
