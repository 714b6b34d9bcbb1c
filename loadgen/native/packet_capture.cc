#include "loadgen/native/packet_capture.h"

#include <unistd.h>

#include "base/posix/error.h"

namespace farseal::loadgen {
namespace {

constexpr size_t flush_bytes = 64 * kib;
constexpr size_t ipv4_header_bytes = 20;
constexpr size_t ipv6_header_bytes = 40;
constexpr size_t udp_header_bytes = 8;
constexpr size_t hop_limit = 64;

template <typename Value>
std::vector<u8> bytes_of(const Value& value) {
  const auto* first = reinterpret_cast<const u8*>(&value);
  return {first, first + sizeof(value)};
}

}  // namespace

PacketCapture::PacketCapture(int file, int socket)
    : file_(file), local_(end_of(socket, getsockname)), remote_(end_of(socket, getpeername)) {}

PacketCapture::End PacketCapture::end_of(int socket, int (*get_name)(int, sockaddr*, socklen_t*)) {
  udp::Address address{};
  socklen_t length = sizeof(address);
  posix::checked(get_name(socket, &address.any, &length), "read the socket's address");
  if (address.any.sa_family == AF_INET6) return {bytes_of(address.v6.sin6_addr), ntohs(address.v6.sin6_port)};
  return {bytes_of(address.v4.sin_addr), ntohs(address.v4.sin_port)};
}

void PacketCapture::add(Direction direction, std::span<const u8> payload, u64 realtime_ns) {
  const End& from = direction == Direction::sent ? local_ : remote_;
  const End& to = direction == Direction::sent ? remote_ : local_;
  const bool ipv6 = from.host.size() == sizeof(in6_addr);
  const size_t udp_bytes = udp_header_bytes + payload.size();
  const u32 ip_bytes = (ipv6 ? ipv6_header_bytes : ipv4_header_bytes) + udp_bytes;
  const std::array<u32, 4> record{static_cast<u32>(realtime_ns / 1'000'000'000),
                                  static_cast<u32>(realtime_ns % 1'000'000'000), ip_bytes, ip_bytes};
  append({reinterpret_cast<const u8*>(record.data()), sizeof(record)});

  const size_t ip_start = buffer_.size();
  if (ipv6) {
    append_big_endian({0x6000, 0, udp_bytes, IPPROTO_UDP << 8 | hop_limit});
  } else {
    append_big_endian({0x4500, ip_bytes, 0, 0, hop_limit << 8 | IPPROTO_UDP, 0});
  }
  const size_t hosts_start = buffer_.size();
  append(from.host);
  append(to.host);
  if (!ipv6) set_checksum(hosts_start - 2, ip_start, 0);

  append_big_endian({from.port, to.port, udp_bytes, 0});
  const size_t payload_start = buffer_.size();
  append(payload);
  set_checksum(payload_start - 2, hosts_start, IPPROTO_UDP + udp_bytes);
  if (buffer_.size() >= flush_bytes) flush();
}

void PacketCapture::flush() {
  for (size_t done = 0; done < buffer_.size();) {
    done += posix::checked(write(file_, &buffer_[done], buffer_.size() - done), "write the packet capture");
  }
  buffer_.clear();
}

void PacketCapture::append_big_endian(std::initializer_list<size_t> halfwords) {
  for (const size_t halfword : halfwords) {
    buffer_.push_back(halfword >> 8);
    buffer_.push_back(halfword);
  }
}

// The Internet checksum of `sum` and the bytes from `first` on.
void PacketCapture::set_checksum(size_t place, size_t first, u64 sum) {
  for (size_t index = first; index < buffer_.size(); ++index) {
    sum += (index - first) % 2 == 0 ? buffer_[index] << 8 : buffer_[index];
  }
  const u16 checksum = 0xffff - sum % 0xffff;  // never 0, which in UDP means "none"
  buffer_[place] = checksum >> 8;
  buffer_[place + 1] = checksum;
}

}  // namespace farseal::loadgen
