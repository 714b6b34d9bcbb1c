#include "extensions/smt/socket.h"

#include <linux/filter.h>
#include <netinet/udp.h>

#include <algorithm>
#include <charconv>

#include "base/posix/socket.h"
#include "fabric/packets/datagram_batch.h"

namespace farseal::smt {
namespace {

constexpr int buffer_bytes = 8 * mib;
constexpr size_t most_segments = 64;
constexpr size_t longest_run = 65000;

bool set_option(int socket, int level, int name, int value) {
  return setsockopt(socket, level, name, &value, sizeof(value)) == 0;
}

// sockaddr_in and sockaddr_in6 have the port at the same offset.
u16 port_of(const Address& address) { return ntohs(address.v6.sin6_port); }
void set_port(Address& address, u16 port) { address.v6.sin6_port = htons(port); }

}  // namespace

Url Url::parse(const std::string& text) {
  Url url;
  url.is_raw = text.starts_with("smt+ip://");
  const size_t start = text.find("://") + 3;
  const size_t colon = text.rfind(':');
  u16 port = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + colon + 1, end, port);
  if ((!url.is_raw && !text.starts_with("smt://")) || colon <= start || parsed.ec != std::errc() ||
      parsed.ptr != end)
    posix::fail("'", text, "' is not an address such as smt://127.0.0.1:7000 or smt+ip://[::1]:7000");
  std::string host = text.substr(start, colon - start);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  // A name with both kinds of address means its IPv4 one, so that a server and a client agree.
  const std::vector<posix::SocketAddress> found = posix::resolve(host, port);
  const posix::SocketAddress& chosen = *std::ranges::min_element(found, {}, &posix::SocketAddress::length);
  std::memcpy(&url.address, chosen.get(), std::min<size_t>(chosen.length, sizeof(url.address)));
  return url;
}

Url Url::anywhere() const {
  Url url{is_raw};
  url.address.any.sa_family = address.any.sa_family;
  return url;
}

std::string Url::text() const {
  const bool is_v6 = address.any.sa_family == AF_INET6;
  posix::SocketAddress general;
  std::memcpy(general.get(), &address, general.length = is_v6 ? sizeof(address.v6) : sizeof(address.v4));
  return Text(is_raw ? "smt+ip://" : "smt://", is_v6 ? "[" : "", general.host(), is_v6 ? "]:" : ":",
              port_of(address))
      .c_str();
}

socklen_t Socket::address_bytes() const {
  return url_.address.any.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

Socket::Socket(const Url& local, bool may_coalesce) : url_(local) {
  socket_ = posix::Descriptor(
      posix::checked(socket(local.address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "create a socket"));
  socklen_t length = address_bytes();
  posix::checked(bind(descriptor(), &url_.address.any, length), "listen on ", local.text());
  posix::checked(getsockname(descriptor(), &url_.address.any, &length), "read the socket's address");
  if (local.is_raw) {
    port_claim_ = std::move(socket_);
    open_raw();
  } else {
    segments_ = set_option(descriptor(), SOL_UDP, UDP_SEGMENT, 0);
    if (may_coalesce && set_option(descriptor(), SOL_UDP, UDP_GRO, 1)) slot_bytes_ = datagram_bytes;
  }
  for (const auto& [forced, capped] : {std::pair{SO_RCVBUFFORCE, SO_RCVBUF}, {SO_SNDBUFFORCE, SO_SNDBUF}}) {
    if (!set_option(descriptor(), SOL_SOCKET, forced, buffer_bytes))
      set_option(descriptor(), SOL_SOCKET, capped, buffer_bytes);
  }
  incoming_.resize(most_receives * slot_bytes_);
}

// The kernel knows no ports for this protocol. A socket filter therefore drops other endpoints' packets, and
// `port_claim_` stops other endpoints from taking our port number.
void Socket::open_raw() {
  const int family = url_.address.any.sa_family;
  socket_ = posix::Descriptor(socket(family, SOCK_RAW | SOCK_CLOEXEC, ip_protocol));
  if (descriptor() < 0 && (errno == EPERM || errno == EACCES))
    posix::fail("smt+ip:// needs CAP_NET_RAW; smt:// needs no privilege");
  posix::checked(descriptor(), "create a raw socket");
  Address portless = url_.address;
  set_port(portless, 0);
  posix::checked(bind(descriptor(), &portless.any, address_bytes()), "listen on ", url_.text());

  const sock_filter past_ip_header = family == AF_INET ? sock_filter BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0)
                                                       : sock_filter BPF_STMT(BPF_LDX | BPF_IMM, 0);
  std::array<sock_filter, 5> code{{past_ip_header, BPF_STMT(BPF_LD | BPF_H | BPF_IND, 2),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, port_of(url_.address), 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, ~0U), BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog program{code.size(), code.data()};
  posix::checked(setsockopt(descriptor(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)),
                 "filter a raw socket");
}

void Socket::send(const Address& to, const Header& header, std::span<const u8> payload) {
  const size_t bytes = header_bytes + payload.size();
  if (outgoing_bytes_ + bytes > outgoing_.size() || runs_.size() == most_sends) flush();
  u8* place = &outgoing_[outgoing_bytes_];
  write_header(header, place);
  store_big(place, port_of(url_.address));
  store_big(place + sizeof(u16), port_of(to));
  copy_bytes(payload, place + header_bytes);

  Run* last = runs_.empty() ? nullptr : &runs_.back();
  if (segments_ && last != nullptr && last->bytes % last->packet_bytes == 0 && bytes <= last->packet_bytes &&
      last->bytes + bytes <= std::min(longest_run, most_segments * last->packet_bytes) &&
      std::memcmp(&last->to, &to, address_bytes()) == 0) {
    last->bytes += bytes;
  } else {
    runs_.push_back({to, outgoing_bytes_, bytes, static_cast<u16>(bytes)});
    if (url_.is_raw) set_port(runs_.back().to, 0);
  }
  outgoing_bytes_ += bytes;
}

void Socket::send_apart(const Run& run) {
  for (size_t done = 0; done < run.bytes; done += run.packet_bytes) {
    sendto(descriptor(), &outgoing_[run.start + done], std::min<size_t>(run.packet_bytes, run.bytes - done),
           MSG_DONTWAIT, &run.to.any, address_bytes());
  }
}

void Socket::flush() {
  if (runs_.empty()) return;
  struct Extra {
    iovec vector;
    alignas(cmsghdr) std::array<u8, CMSG_SPACE(sizeof(u16))> control;
  };
  std::array<mmsghdr, most_sends> messages;
  std::array<Extra, most_sends> extras;
  for (size_t index = 0; index < runs_.size(); ++index) {
    Run& run = runs_[index];
    extras[index] = {{&outgoing_[run.start], run.bytes}, {}};
    messages[index] = {
        {&run.to, address_bytes(), &extras[index].vector, 1, extras[index].control.data(), 0, 0}, 0};
    if (run.bytes > run.packet_bytes)
      udp::set_control(messages[index].msg_hdr, SOL_UDP, UDP_SEGMENT, run.packet_bytes);
  }
  // What the kernel refuses is lost, as it might be on the wire.
  for (size_t next = 0; next < runs_.size();) {
    const int sent = sendmmsg(descriptor(), &messages[next], runs_.size() - next, MSG_DONTWAIT);
    // A device with no checksum offload cannot segment, nor can a path with a small MTU.
    if (sent < 0 && (errno == EIO || errno == EINVAL || errno == EMSGSIZE)) send_apart(runs_[next]);
    next += std::max(sent, 1);
  }
  runs_.clear();
  outgoing_bytes_ = 0;
}

void Socket::take_raw(Address from, std::span<const u8> datagram, const Take& take) const {
  const size_t ip_header = from.any.sa_family == AF_INET && !datagram.empty() ? (datagram[0] & 15) * 4 : 0;
  if (datagram.size() < ip_header + header_bytes) return;
  set_port(from, load_big<u16>(&datagram[ip_header]));
  take(from, datagram.subspan(ip_header));
}

size_t Socket::receive(const Take& take) {
  struct Extra {
    iovec vector;
    Address from;
    alignas(cmsghdr) std::array<u8, CMSG_SPACE(sizeof(int))> control;
  };
  std::array<mmsghdr, most_receives> messages;
  std::array<Extra, most_receives> extras;
  for (size_t index = 0; index < most_receives; ++index) {
    Extra& extra = extras[index] = {{&incoming_[index * slot_bytes_], slot_bytes_}, {}, {}};
    messages[index] = {
        {&extra.from, sizeof(extra.from), &extra.vector, 1, extra.control.data(), extra.control.size(), 0},
        0};
  }
  const int count = recvmmsg(descriptor(), messages.data(), most_receives, MSG_DONTWAIT, nullptr);
  size_t packets = 0;
  for (int index = 0; index < count; ++index) {
    const std::span<const u8> datagram(&incoming_[index * slot_bytes_], messages[index].msg_len);
    const size_t each = std::max(
        udp::find_control<int>(messages[index].msg_hdr, SOL_UDP, UDP_GRO).value_or(datagram_bytes), 1);
    if (url_.is_raw) take_raw(extras[index].from, datagram, take);
    for (size_t offset = 0; !url_.is_raw && offset < datagram.size(); offset += each, ++packets)
      take(extras[index].from, datagram.subspan(offset, std::min(each, datagram.size() - offset)));
  }
  return std::max<size_t>(packets, std::max(count, 0));
}

}  // namespace farseal::smt
