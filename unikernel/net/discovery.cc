#include "unikernel/net/discovery.h"

#include "unikernel/net/card.h"
#include "unikernel/net/icmp.h"
#include "unikernel/net/neighbours.h"
#include "unikernel/net/routes.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

enum Type : u8 {
  router_solicitation = 133,
  router_advertisement,
  neighbour_solicitation,
  neighbour_advertisement
};
enum Option : u8 { senders_mac = 1, targets_mac, prefix_information };

constexpr u8 unrouted = 255;  // the hop limit that shows a message to be from this link
constexpr u64 link_group = u64{0xff02} << 48;
constexpr IpAddress all_nodes{link_group, 1};
constexpr IpAddress all_routers{link_group, 2};
constexpr size_t neighbour_message_bytes = 24;

constinit IpAddress link_local;
bool hears_routers;
u64 next_solicitation_ns = never;
u64 solicitation_interval_ns = ns_per_second;
u64 next_expiry_ns = never;

IpAddress group_of(const IpAddress& address) {
  return {link_group, 0x1'ff00'0000 | (address.low & 0xff'ffff)};
}

// The message's last 8 bytes are left for the option with our MAC.
void send(std::span<u8> message, Option option, const IpAddress& source, const IpAddress& destination) {
  put_number(message.last(8), 0, 2, option << 8 | 1);
  copy_bytes(own_mac(), message.last(sizeof(Mac)).data());
  send_icmp({source, destination, Protocol::icmp_v6, unrouted}, message);
}

template <typename Visit>
void for_each_option(const Packet& packet, size_t start, Option wanted, size_t bytes, Visit visit) {
  for (std::span rest = packet.payload.subspan(start); !rest.empty();) {
    const size_t length = size_t{8} * number_at(rest, 1, 1);
    if (length == 0 || length > rest.size()) return;
    if (rest[0] == wanted && length == bytes) visit(rest.first(length));
    rest = rest.subspan(length);
  }
}

void learn_from(const Packet& packet, size_t start, Option option, const IpAddress& address) {
  for_each_option(packet, start, option, 8, [&](std::span<const u8> found) {
    learn_neighbour(address, load<Mac>(&found[2]), option == senders_mac);
  });
}

void answer_solicitation(const Packet& packet, const IpAddress& target) {
  constexpr u8 solicited = 0x40;
  constexpr u8 overrides = 0x20;
  if (!is_own(target)) return;
  learn_from(packet, neighbour_message_bytes, senders_mac, packet.source);
  const bool wants_our_address = packet.source.is_any();
  std::array<u8, neighbour_message_bytes + 8> message{neighbour_advertisement};
  message[4] = wants_our_address ? overrides : solicited | overrides;
  target.write(std::span(message).subspan(8, 16));
  send(message, targets_mac, target, wants_our_address ? all_nodes : packet.source);
}

void follow_router(const Packet& packet, u64 now) {
  constexpr size_t start = 16;
  constexpr u8 on_link = 0x80;
  constexpr u8 autonomous = 0x40;
  learn_from(packet, start, senders_mac, packet.source);
  const u64 routing_s = number_at(packet.payload, 6, 2);
  keep_v6_gateway(packet.source, now + routing_s * ns_per_second);
  for_each_option(packet, start, prefix_information, 32, [&](std::span<const u8> option) {
    const IpAddress address{IpAddress::read(option.subspan(16)).high, link_local.low};
    if (option[2] != 64 || (option[3] & autonomous) == 0 || !address.is_unicast() || address.is_link_local())
      return;
    keep_own_address(
        {address, (option[3] & on_link) != 0 ? 64U : 128U, now + number_at(option, 4, 4) * ns_per_second});
  });
  if (routing_s != 0) next_solicitation_ns = never;
  next_expiry_ns = expire_addresses(now);
}

}  // namespace

void start_discovery(bool follows_routers) {
  const Mac& mac = own_mac();
  const u64 identifier =
      u64{number_at(mac, 0, 3) ^ 0x02'0000} << 40 | u64{0xfffe} << 24 | number_at(mac, 3, 3);
  link_local = {u64{0xfe80} << 48, identifier};
  keep_own_address({link_local, 64});
  hears_routers = follows_routers;
  if (hears_routers) next_solicitation_ns = 0;
}

u64 keep_discovering(u64 now_ns) {
  constexpr u64 longest_interval_ns = 3600 * ns_per_second;
  if (now_ns >= next_expiry_ns) next_expiry_ns = expire_addresses(now_ns);
  if (now_ns >= next_solicitation_ns) {
    std::array<u8, 16> message{router_solicitation};
    send(message, senders_mac, link_local, all_routers);
    next_solicitation_ns = now_ns + solicitation_interval_ns;
    solicitation_interval_ns = std::min(2 * solicitation_interval_ns, longest_interval_ns);
  }
  return std::min(next_expiry_ns, next_solicitation_ns);
}

// All our addresses end alike, so they have one group.
bool is_discovery_group(const IpAddress& address) {
  return address == all_nodes || address == group_of(link_local);
}

void receive_discovery(const Packet& packet, u64 now_ns) {
  const std::span message = packet.payload;
  if (packet.hop_limit != unrouted || message.size() < 16 || message[1] != 0) return;
  if (hears_routers && message[0] == router_advertisement && packet.source.is_link_local())
    return follow_router(packet, now_ns);
  if (message.size() < neighbour_message_bytes) return;
  const IpAddress target = IpAddress::read(message.subspan(8, 16));
  if (target.is_v4() || !target.is_unicast()) return;
  if (message[0] == neighbour_solicitation) answer_solicitation(packet, target);
  if (message[0] == neighbour_advertisement) learn_from(packet, neighbour_message_bytes, targets_mac, target);
}

void solicit_neighbour(const IpAddress& neighbour) {
  std::array<u8, neighbour_message_bytes + 8> message{neighbour_solicitation};
  neighbour.write(std::span(message).subspan(8, 16));
  send(message, senders_mac, link_local, group_of(neighbour));
}

}  // namespace farseal::kernel
