// NETLINK_ROUTE, to list the interfaces, addresses and routes. Nothing can be changed or subscribed to.
#include <linux/netlink.h>
#include <linux/rtnetlink.h>

#include "unikernel/net/interfaces.h"
#include "unikernel/net/socket.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/thread.h"
#include "unikernel/process/waiting.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

// One datagram of netlink messages.
class Reply : public OnHeap {
 public:
  Reply(const nlmsghdr& request, u32 port) : sequence_(request.nlmsg_seq), port_(port) {}

  template <typename T>
  void begin(u16 type, u16 flags, T body) {
    start_ = bytes.size();
    nlmsghdr header{0, type, flags, sequence_, port_};
    append(bytes_of(header));
    append(bytes_of(body));
  }

  void add_bytes(u16 type, std::span<const u8> value) {
    rtattr header{static_cast<u16>(RTA_LENGTH(value.size())), type};
    append(bytes_of(header));
    append(value);
  }
  template <typename T>
  void add(u16 type, T value) {
    add_bytes(type, bytes_of(value));
  }
  void add_address(u16 type, const IpAddress& address) {
    std::array<u8, 16> room{};
    address.write(std::span(room).first(address.size()));
    add_bytes(type, std::span(room).first(address.size()));
  }
  // The name is a literal, so it has a terminator.
  void add_name(u16 type, std::string_view name) {
    add_bytes(type, {bytes_in(name).data(), name.size() + 1});
  }

  Buffer bytes;
  Link<Reply> link;

 private:
  // Pads, and brings the message's length up to date.
  void append(std::span<const u8> more) {
    const size_t end = bytes.size();
    if (bytes.failed() || !bytes.resize(end + NLMSG_ALIGN(more.size()))) return;
    std::fill(copy_bytes(more, bytes.data() + end), bytes.data() + bytes.size(), 0);
    u32 length = bytes.size() - start_;
    copy_bytes(bytes_of(length), bytes.data() + start_);
  }

  u32 sequence_;
  u32 port_;
  size_t start_ = 0;
};

u8 family_for(const IpAddress& address) { return address.is_v4() ? AF_INET : AF_INET6; }
bool is_wanted(const IpAddress& address, u8 family) {
  return (family != AF_INET && family != AF_INET6) || family == family_for(address);
}

void tell_link(Reply& reply, const Interface& interface, u16 flags) {
  constexpr u32 has_carrier = 1 << 16;  // IFF_LOWER_UP
  constexpr u8 state_unknown = 0;
  const bool is_loopback = interface.number == loopback_interface;
  reply.begin(RTM_NEWLINK, flags,
              ifinfomsg{AF_UNSPEC, 0, interface.hardware_type, static_cast<int>(interface.number),
                        interface.flags | has_carrier, 0});
  reply.add_name(IFLA_IFNAME, interface.name);
  reply.add(IFLA_MTU, interface.mtu);
  reply.add(IFLA_OPERSTATE, state_unknown);
  reply.add(IFLA_ADDRESS, interface.mac);
  reply.add(IFLA_BROADCAST, is_loopback ? Mac{} : Mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff});
}

void tell_address(Reply& reply, const OwnAddress& own) {
  const IpAddress& address = own.address;
  const u8 scope = address.is_loopback()     ? RT_SCOPE_HOST
                   : address.is_link_local() ? RT_SCOPE_LINK
                                             : RT_SCOPE_UNIVERSE;
  const u8 flags = own.expires_ns == never ? IFA_F_PERMANENT : 0;
  reply.begin(RTM_NEWADDR, NLM_F_MULTI,
              ifaddrmsg{family_for(address), static_cast<u8>(own.prefix), flags, scope, own.interface()});
  reply.add_address(IFA_ADDRESS, address);
  if (!address.is_v4()) return;
  reply.add_address(IFA_LOCAL, address);
  if (is_broadcast(own.broadcast())) reply.add_address(IFA_BROADCAST, own.broadcast());
  reply.add_name(IFA_LABEL, interface_numbered(own.interface()).name);
}

// To a network of ours, or with a prefix of 0 to all others through `address`.
void tell_route(Reply& reply, const IpAddress& address, u8 prefix) {
  const bool is_local = address.is_loopback();
  const u8 table = is_local ? RT_TABLE_LOCAL : RT_TABLE_MAIN;
  const u8 scope = prefix == 0 || !address.is_v4() ? RT_SCOPE_UNIVERSE
                   : is_local                      ? RT_SCOPE_HOST
                                                   : RT_SCOPE_LINK;
  reply.begin(RTM_NEWROUTE, NLM_F_MULTI,
              rtmsg{family_for(address), prefix, 0, 0, table, RTPROT_KERNEL, scope,
                    static_cast<u8>(is_local ? RTN_LOCAL : RTN_UNICAST), 0});
  reply.add(RTA_TABLE, u32{table});
  reply.add_address(prefix == 0 ? RTA_GATEWAY : RTA_DST, address);
  reply.add(RTA_OIF, is_local ? loopback_interface : nic_interface);
}

// False if there is no such list.
bool dump(Reply& reply, u16 type, u8 family) {
  const NetworkLocked locked;
  for (u32 number = 1; type == RTM_GETLINK && number <= interface_count(); ++number)
    tell_link(reply, interface_numbered(number), NLM_F_MULTI);
  for (const IpAddress& gateway : {IpAddress::v4(own_address().gateway), v6_gateway()}) {
    if (!is_wanted(gateway, family)) continue;
    if (type == RTM_GETROUTE && !gateway.is_any()) tell_route(reply, gateway, 0);
    for (const OwnAddress& own : own_addresses()) {
      if (own.address.is_v4() != gateway.is_v4()) continue;
      if (type == RTM_GETADDR) tell_address(reply, own);
      if (type == RTM_GETROUTE) tell_route(reply, own.network(), own.prefix);
    }
  }
  return type == RTM_GETLINK || type == RTM_GETADDR || type == RTM_GETROUTE;
}

// By number, or by a name in the first attribute that has one. Returns 0 or -errno.
int find_link(Reply& reply, std::span<const u8> body) {
  if (body.size() < sizeof(ifinfomsg)) return -EINVAL;
  u32 number = load<ifinfomsg>(body.data()).ifi_index;
  for (std::span rest = body.subspan(sizeof(ifinfomsg)); number == 0;) {
    const auto attribute = rest.size() >= sizeof(rtattr) ? load<rtattr>(rest.data()) : rtattr{};
    if (attribute.rta_len < sizeof(rtattr) || attribute.rta_len > rest.size()) return -EINVAL;
    std::string_view name(reinterpret_cast<const char*>(rest.data()) + sizeof(rtattr),
                          attribute.rta_len - sizeof(rtattr));
    if (attribute.rta_type == IFLA_IFNAME) {
      const std::optional<Interface> named = interface_named(take_until(name, '\0'));
      number = named ? named->number : ~u32{0};
    }
    rest = rest.subspan(std::min<size_t>(RTA_ALIGN(attribute.rta_len), rest.size()));
  }
  if (number > interface_count()) return -ENODEV;
  tell_link(reply, interface_numbered(number), 0);
  return 0;
}

class NetlinkSocket final : public Socket {
 public:
  explicit NetlinkSocket(int socket_style) : Socket(AF_NETLINK, socket_style, NETLINK_ROUTE) {}
  ~NetlinkSocket() override;

  i64 bind(const SocketAddress& address) override;
  i64 connect(const SocketAddress& address) override;
  i64 read(Transfer& transfer) override;
  i64 write(Transfer& transfer) override;
  u32 events() override { return writable | (replies_.empty() ? 0 : readable) | (error_ != 0 ? POLLERR : 0); }
  int take_error() override { return std::exchange(error_, 0); }
  void keep_error(int error) override {
    error_ = error;
    notify(watchers, POLLERR);
  }
  SocketAddress own_name() override { return spell(port_); }
  bool is_connected() const override { return true; }
  SocketAddress last_peer_name() override { return spell(0); }

  Link<NetlinkSocket> link;  // once it has a port

 private:
  static SocketAddress spell(u32 port) { return as_socket_address(sockaddr_nl{AF_NETLINK, 0, port, 0}); }
  static i64 parse(const SocketAddress& address, u32& port);
  // 0 asks for any.
  i64 take_port(u32 wanted);
  i64 answer(const nlmsghdr& request, std::span<const u8> body);
  bool queue(Reply* reply);

  u32 port_ = 0;
  int error_ = 0;
  List<Reply> replies_;
  Turnstile reading_;
};

constinit List<NetlinkSocket> bound;

NetlinkSocket::~NetlinkSocket() {
  bound.remove(*this);
  while (!replies_.empty()) delete replies_.pop_front();
}

i64 NetlinkSocket::parse(const SocketAddress& address, u32& port) {
  if (address.size < sizeof(sockaddr_nl) || family_of(address) != AF_NETLINK) return -EINVAL;
  const auto netlink = load<sockaddr_nl>(address.bytes.data());
  port = netlink.nl_pid;
  return netlink.nl_groups == 0 ? 0 : -EOPNOTSUPP;
}

i64 NetlinkSocket::take_port(u32 wanted) {
  if (port_ != 0) return 0;
  u32 port = wanted != 0 ? wanted : process_id;
  for (; bound.find([&](const NetlinkSocket& other) { return other.port_ == port; }) != nullptr;
       port = random_word() | 1U << 31) {
    if (wanted != 0) return -EADDRINUSE;
  }
  port_ = port;
  bound.push_back(*this);
  return 0;
}

i64 NetlinkSocket::bind(const SocketAddress& address) {
  u32 wanted = 0;
  if (const i64 error = parse(address, wanted)) return error;
  return port_ != 0 && wanted != port_ ? -EINVAL : take_port(wanted);
}

i64 NetlinkSocket::connect(const SocketAddress& address) {
  u32 port = 0;
  if (const i64 error = parse(address, port)) return error;
  return port == 0 ? take_port(0) : -ECONNREFUSED;
}

bool NetlinkSocket::queue(Reply* reply) {
  const bool is_sound = reply != nullptr && !reply->bytes.failed();
  if (is_sound && reply->bytes.size() > 0) {
    replies_.push_back(*reply);
    notify(watchers, readable);
  } else {
    delete reply;
  }
  return is_sound;
}

i64 NetlinkSocket::answer(const nlmsghdr& request, std::span<const u8> body) {
  constexpr size_t most_replies = 256;
  auto* reply = replies_.size() < most_replies ? new Reply(request, port_) : nullptr;
  if (reply == nullptr) return -ENOBUFS;
  int error = -EOPNOTSUPP;
  if ((request.nlmsg_flags & NLM_F_REQUEST) == 0 || request.nlmsg_type < NLMSG_MIN_TYPE || body.empty()) {
    error = 0;
  } else if ((request.nlmsg_flags & NLM_F_DUMP) != 0) {
    if (dump(*reply, request.nlmsg_type, body[0])) {
      reply->begin(NLMSG_DONE, NLM_F_MULTI, 0);
      return queue(reply) ? 0 : -ENOBUFS;
    }
  } else if (request.nlmsg_type == RTM_GETLINK) {
    error = find_link(*reply, body);
  }
  if (error != 0 || (request.nlmsg_flags & NLM_F_ACK) != 0)
    reply->begin(NLMSG_ERROR, NLM_F_CAPPED, nlmsgerr{error, request});
  return queue(reply) ? 0 : -ENOBUFS;
}

i64 NetlinkSocket::write(Transfer& transfer) {
  if (const i64 error = transfer.peer.size != 0 ? connect(transfer.peer) : take_port(0)) return error;
  if (transfer.left() == 0) return -ENODATA;
  if (std::cmp_greater(transfer.left(), options.send_buffer_bytes)) return -EMSGSIZE;
  const Buffer requests(transfer.left());
  if (requests.failed()) return -ENOBUFS;
  if (!transfer.take(requests.bytes())) return -EFAULT;
  for (std::span rest = requests.bytes(); rest.size() >= sizeof(nlmsghdr);) {
    const auto request = load<nlmsghdr>(rest.data());
    if (request.nlmsg_len < sizeof(request) || request.nlmsg_len > rest.size()) break;
    if (const i64 error = answer(request, rest.first(request.nlmsg_len).subspan(sizeof(request)))) {
      transfer.undo(transfer.done());
      return error;
    }
    rest = rest.subspan(std::min<size_t>(NLMSG_ALIGN(request.nlmsg_len), rest.size()));
  }
  return 0;
}

i64 NetlinkSocket::read(Transfer& transfer) {
  const Turn turn(reading_);
  if (error_ != 0) return -take_error();
  if (replies_.empty()) return -EAGAIN;
  transfer.peer = spell(0);
  const bool given = transfer.give_datagram(replies_.front()->bytes.bytes());
  if ((transfer.flags & MSG_PEEK) == 0) delete replies_.pop_front();
  return given ? 0 : -EFAULT;
}

}  // namespace

Ref<Socket> create_netlink_socket(int style) { return new NetlinkSocket(style); }

}  // namespace farseal::kernel
