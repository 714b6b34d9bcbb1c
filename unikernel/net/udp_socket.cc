#include "unikernel/net/internet_socket.h"
#include "unikernel/net/outbound.h"
#include "unikernel/net/udp_port.h"
#include "unikernel/process/waiting.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr size_t queue_bytes = 128 * kib;
constexpr size_t largest_datagram = 65507;

class UdpSocket final : public InternetSocket {
 public:
  UdpSocket() : InternetSocket(SOCK_DGRAM) {}
  ~UdpSocket() override {
    const NetworkLocked locked;
    port_.close();
  }

  i64 bind(const SocketAddress& address) override {
    if (const i64 error = InternetSocket::bind(address)) return error;
    if (const i64 error = open()) return error;
    announce();
    return 0;
  }

  i64 connect(const SocketAddress& address) override {
    const bool dissolves =
        address.size >= sizeof(sa_family_t) && load<sa_family_t>(address.bytes.data()) == AF_UNSPEC;
    Endpoint remote;
    if (const i64 error = dissolves ? 0 : parse_remote(address, remote)) return error;
    peer_ = remote;
    return open();
  }

  i64 shut_down(bool reading, bool writing) override {
    if (!is_connected()) return -ENOTCONN;
    reads_no_more_ |= reading;
    writes_no_more_ |= writing;
    notify(watchers, events());
    return 0;
  }

  i64 read(Transfer& transfer) override {
    const Turn turn(reading_);
    poll_network();
    if (const int error = take_error()) return -error;
    const std::optional<UdpPort::Datagram> datagram = next();
    if (!datagram) return reads_no_more_ ? 0 : -EAGAIN;
    transfer.peer = spell(datagram->sender);
    is_lending_ = true;
    const bool given = transfer.give_datagram(datagram->bytes);
    is_lending_ = false;
    const NetworkLocked locked;
    note_datagram(claim.endpoint().port, datagram->sender);
    if ((transfer.flags & MSG_PEEK) == 0) pop();
    refresh();
    return given ? 0 : -EFAULT;
  }

  // A datagram that finds no room is lost, as it might be further on.
  i64 write(Transfer& transfer) override {
    Endpoint remote = peer_;
    if (transfer.peer.size == 0 && !is_connected()) return -EDESTADDRREQ;
    if (const i64 error = transfer.peer.size != 0 ? parse_remote(transfer.peer, remote) : 0) return error;
    if (remote.port == 0) return -EINVAL;
    if (remote.address == ~u32{0} && options.broadcast == 0) return -EACCES;
    if (transfer.left() > largest_datagram) return -EMSGSIZE;
    if (writes_no_more_) return -EPIPE;
    if (const i64 error = open()) return error;
    if (const int error = take_error()) return -error;
    if (!may_send_datagram(claim.endpoint().port, remote)) return -ENETUNREACH;
    const Buffer passing(transfer.left());
    if (passing.failed()) return -ENOBUFS;
    if (!transfer.take(passing.bytes())) return -EFAULT;
    const NetworkLocked locked;
    // Other machines' refusals are not heard.
    is_refused_ = remote == peer_ && is_own(remote.address) && PortClaim::is_free(Protocol::udp, remote);
    port_.send(remote, passing.bytes());
    pump_network();
    return 0;
  }

  SocketAddress own_name() override {
    const Endpoint own = claim.endpoint();
    return spell({own.address == 0 && is_connected() ? source_for(peer_.address) : own.address, own.port});
  }
  bool is_connected() const override { return peer_.address != 0; }
  SocketAddress last_peer_name() override { return spell(peer_); }
  int take_error() override { return std::exchange(is_refused_, false) ? ECONNREFUSED : 0; }
  int buffer_bytes() const override { return queue_bytes; }
  std::optional<u64> unread_bytes() override {
    const std::optional<UdpPort::Datagram> datagram = next();
    return datagram ? datagram->bytes.size() : 0;
  }

 private:
  i64 open() {
    const NetworkLocked locked;
    if (const i64 error = claim_port({})) return error;
    return port_.is_open() || port_.open(claim.endpoint(), queue_bytes) ? 0 : -ENOBUFS;
  }

  void pop() {
    popped_bytes_ += port_.received_bytes();
    port_.pop();
    popped_bytes_ -= port_.received_bytes();
  }

  std::optional<UdpPort::Datagram> next() {
    const NetworkLocked locked;
    refresh();
    return port_.peek();
  }

  Reading look() override {
    while (is_connected() && !is_lending_ && port_.peek() && port_.peek()->sender != peer_) pop();
    return {writable | (port_.peek() || reads_no_more_ ? readable : 0) | (is_refused_ ? POLLERR : 0),
            popped_bytes_ + port_.received_bytes()};
  }

  UdpPort port_;
  Endpoint peer_;
  Turnstile reading_;
  u64 popped_bytes_ = 0;
  bool is_lending_ = false;  // its first datagram, to a read that may be waiting for a page
  bool is_refused_ = false;
  bool reads_no_more_ = false;
  bool writes_no_more_ = false;
};

}  // namespace

Ref<Socket> create_udp_socket() { return new UdpSocket; }

}  // namespace farseal::kernel
