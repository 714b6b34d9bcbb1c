// UDP and UDP-Lite.
#include "unikernel/net/ancillary.h"
#include "unikernel/net/internet_socket.h"
#include "unikernel/net/outbound.h"
#include "unikernel/net/udp_port.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {
namespace {

size_t largest_datagram(const IpAddress& destination) { return destination.is_v4() ? 65507 : 65527; }

class UdpSocket final : public InternetSocket {
 public:
  UdpSocket(int socket_domain, int socket_protocol)
      : InternetSocket(socket_domain, SOCK_DGRAM, socket_protocol) {
    apply_options();
    port_.open(claim, this);
  }
  ~UdpSocket() override {
    const NetworkLocked locked;
    port_.close();
  }

  i64 bind(const SocketAddress& address) override {
    if (const i64 error = InternetSocket::bind(address)) return error;
    announce();
    return 0;
  }

  i64 connect(const SocketAddress& address) override {
    const NetworkLocked locked;
    if (family_of(address) == AF_UNSPEC) {
      claim.peer.reset();
      return 0;
    }
    IpEndpoint remote;
    if (const i64 error = parse_destination(address, remote)) return error;
    if (!claim_any_port()) return -EADDRNOTAVAIL;
    claim.peer = remote;
    return 0;
  }

  // As on Linux, it takes effect even when it fails.
  i64 shut_down(bool reading, bool writing) override {
    reads_no_more_ |= reading;
    writes_no_more_ |= writing;
    notify(watchers, events());
    return claim.peer ? 0 : -ENOTCONN;
  }

  i64 read(Transfer& transfer) override {
    if (transfer.left() == 0 && transfer.ancillary == nullptr)
      return 0;  // read(), unlike recv(), takes nothing
    const Turn turn(reading_);
    poll_network();
    const UdpPort::Datagram* datagram = next();
    if (const int error = take_error()) return -error;
    if (datagram == nullptr) return reads_no_more_ && may_wait(transfer) ? 0 : -EAGAIN;
    transfer.peer = spell(datagram->sender());
    if (transfer.ancillary != nullptr) transfer.ancillary->received_header = datagram->header;
    const bool given = transfer.give_datagram(datagram->bytes.bytes());
    const NetworkLocked locked;
    note_datagram(claim.binding.local.port, datagram->sender());
    if ((transfer.flags & MSG_PEEK) == 0) port_.pop();
    refresh();
    return given ? 0 : -EFAULT;
  }

  i64 write(Transfer& transfer) override {
    const Turn turn(writing_);
    transfer.flags |= MSG_NOSIGNAL;
    i64 error = is_corked_ ? 0 : address(transfer);
    if (error == 0) error = append(transfer);
    is_corked_ = error == 0 && (transfer.flags & MSG_MORE) != 0;
    if (is_corked_) return 0;
    const Buffer whole = std::move(pending_);
    if (error != 0) return error;
    const NetworkLocked locked;
    port_.send(header_, remote_port_, whole.bytes());
    pump_network();
    refresh_internet_sockets();
    return 0;
  }

  SocketAddress own_name() override {
    const NetworkLocked locked;
    const IpEndpoint& own = claim.binding.local;
    return spell({claim.peer ? source_towards(claim.peer->address) : own.address, own.port});
  }
  bool is_connected() const override { return claim.peer && claim.peer->port != 0; }
  SocketAddress last_peer_name() override { return spell(claim.peer.value_or(IpEndpoint{})); }

  int take_error() override {
    const NetworkLocked locked;
    const int error = std::exchange(port_.error, 0);
    if (error != 0) refresh();
    return error;
  }

  void keep_error(int error) override {
    const NetworkLocked locked;
    port_.error = error;
    refresh();
  }

  void apply_options() override {
    const NetworkLocked locked;
    InternetSocket::apply_options();
    port_.capacity_bytes = options.receive_buffer_bytes;
    port_.hears_all_errors = options.v4.receive_errors != 0 || options.v6.receive_errors != 0;
    port_.sent_coverage = options.sent_coverage;
    if (options.least_coverage >= 0) port_.least_coverage = options.least_coverage;
  }

  std::optional<u64> unread_bytes() override {
    const UdpPort::Datagram* datagram = next();
    return datagram != nullptr ? datagram->bytes.size() : 0;
  }

 private:
  i64 parse_destination(const SocketAddress& address, IpEndpoint& remote) const {
    if (const i64 error = parse_remote(address, remote)) return error;
    return is_broadcast(remote.address) && options.broadcast == 0 ? -EACCES : 0;
  }

  // Begins a datagram.
  i64 address(const Transfer& transfer) {
    const NetworkLocked locked;
    IpEndpoint remote = claim.peer.value_or(IpEndpoint{});
    if (!claim_any_port()) return -EADDRNOTAVAIL;
    if (transfer.peer.size == 0 && !claim.peer) return -EDESTADDRREQ;
    if (const i64 error = transfer.peer.size != 0 ? parse_destination(transfer.peer, remote) : 0)
      return error;
    if (remote.port == 0) return -EINVAL;
    if (!may_send_datagram(claim.binding.local.port, remote)) return -ENETUNREACH;

    const bool is_v4 = remote.address.is_v4();
    const SocketOptions::Ip& usual = is_v4 ? options.v4 : options.v6;
    const Ancillary::Ip chosen = transfer.ancillary == nullptr ? Ancillary::Ip{}
                                 : is_v4                       ? transfer.ancillary->v4
                                                               : transfer.ancillary->v6;
    const bool is_multicast = remote.address.is_multicast();
    int hop_limit = chosen.hop_limit.value_or(-1);
    if (hop_limit < 0) hop_limit = is_multicast ? usual.multicast_hop_limit : usual.hop_limit;
    if (hop_limit < 0) hop_limit = is_multicast ? 1 : usual_hop_limit;
    int traffic_class = chosen.traffic_class.value_or(-1);
    if (traffic_class < 0) traffic_class = std::max(usual.traffic_class, 0);
    header_ = {chosen.source.value_or(source_towards(remote.address)), remote.address, claim.binding.protocol,
               static_cast<u8>(hop_limit), static_cast<u8>(traffic_class)};
    remote_port_ = remote.port;
    return header_.source.is_loopback() && !is_own(remote.address) ? -EINVAL : 0;
  }

  i64 append(Transfer& transfer) {
    const size_t before = pending_.size();
    if (before + transfer.left() > largest_datagram(header_.destination)) return -EMSGSIZE;
    if (const int error = take_error()) return -error;
    if (writes_no_more_) return -EPIPE;
    if (!pending_.resize(before + transfer.left())) return -ENOBUFS;
    return transfer.take(pending_.bytes().subspan(before)) ? 0 : -EFAULT;
  }

  const UdpPort::Datagram* next() {
    const NetworkLocked locked;
    refresh();
    return port_.peek();
  }

  Reading look() override {
    u32 events = writable | (port_.peek() != nullptr ? readable : 0) | (port_.error != 0 ? POLLERR : 0);
    if (reads_no_more_) events |= readable | POLLRDHUP | (writes_no_more_ ? POLLHUP : 0);
    return {events, port_.ever_received()};
  }

  UdpPort port_;
  Turnstile reading_;
  Turnstile writing_;
  // The datagram that is being written, which MSG_MORE keeps open.
  IpHeader header_;
  u16 remote_port_ = 0;
  Buffer pending_;
  bool is_corked_ = false;
  bool reads_no_more_ = false;
  bool writes_no_more_ = false;
};

}  // namespace

Ref<Socket> create_udp_socket(int domain, int protocol) { return new UdpSocket(domain, protocol); }

}  // namespace farseal::kernel
