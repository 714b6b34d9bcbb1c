#include "unikernel/net/routes.h"

#include <algorithm>
#include <array>
#include <bit>

#include "unikernel/net/connection.h"

namespace farseal::kernel {
namespace {

constinit Addressing v4_settings;
constinit std::array<OwnAddress, 8> addresses{
    {{IpAddress::v4(loopback_address), 8}, {v6_loopback_address, 128}}};
size_t address_count = 2;
constinit IpAddress v6_router;
u64 v6_router_expires_ns = never;

u32 common_bits(const IpAddress& one, const IpAddress& other) {
  return one.high != other.high ? std::countl_zero(one.high ^ other.high)
                                : 64 + std::countl_zero(one.low ^ other.low);
}

u32 host_bits(const OwnAddress& own) { return own.address.size() * 8 - own.prefix; }

// No IPv6 prefix here is shorter than 64 bits.
u64 host_mask(const OwnAddress& own) {
  return host_bits(own) < 64 ? (u64{1} << host_bits(own)) - 1 : ~u64{0};
}

bool is_on_link(const IpAddress& address) {
  return std::ranges::any_of(own_addresses(), [&](const OwnAddress& own) {
    return common_bits(own.address, address) >= 128 - host_bits(own);
  });
}

template <typename Predicate>
void drop_addresses(Predicate is_dropped) {
  size_t kept = 0;
  for (const OwnAddress& own : own_addresses()) {
    if (is_dropped(own)) {
      Connection::lose_address(own.address);
    } else {
      addresses[kept++] = own;
    }
  }
  address_count = kept;
}

}  // namespace

IpAddress OwnAddress::network() const { return {address.high, address.low & ~host_mask(*this)}; }
IpAddress OwnAddress::broadcast() const { return {address.high, address.low | host_mask(*this)}; }

const Addressing& own_address() { return v4_settings; }

void set_own_address(const Addressing& addressing) {
  const IpAddress old = IpAddress::v4(std::exchange(v4_settings, addressing).address);
  if (old.as_v4() != addressing.address)
    drop_addresses([&](const OwnAddress& own) { return own.address == old; });
  if (addressing.address != 0) keep_own_address({IpAddress::v4(addressing.address), addressing.prefix});
}

std::span<const OwnAddress> own_addresses() { return std::span(addresses).first(address_count); }

void keep_own_address(const OwnAddress& own) {
  const size_t index =
      std::ranges::find(own_addresses(), own.address, &OwnAddress::address) - own_addresses().begin();
  // Routers cannot fill the place that DHCP may yet need.
  const bool leaves_place = !own.address.is_v4() && v4_settings.address == 0;
  if (index == address_count && index + (leaves_place ? 1 : 0) >= addresses.size()) return;
  addresses[index] = own;
  address_count = std::max(address_count, index + 1);
}

IpAddress v6_gateway() { return v6_router; }

void keep_v6_gateway(const IpAddress& router, u64 expires_ns) {
  if (!v6_router.is_any() && router != v6_router) return;
  v6_router = router;
  v6_router_expires_ns = expires_ns;
}

u64 expire_addresses(u64 now_ns) {
  drop_addresses([=](const OwnAddress& own) { return own.expires_ns <= now_ns; });
  if (v6_router_expires_ns <= now_ns) {
    v6_router = {};
    v6_router_expires_ns = never;
  }
  return std::min(v6_router_expires_ns,
                  std::ranges::min(own_addresses(), {}, &OwnAddress::expires_ns).expires_ns);
}

bool is_own(const IpAddress& address) {
  return address.is_loopback() ||
         std::ranges::any_of(own_addresses(), [&](const OwnAddress& own) { return own.address == address; });
}

bool is_broadcast(const IpAddress& address) {
  const OwnAddress own{IpAddress::v4(v4_settings.address), v4_settings.prefix};
  return address == broadcast_address || (own.prefix < 31 && address == own.broadcast());
}

std::optional<IpAddress> next_hop(const IpAddress& destination) {
  if (!destination.is_unicast()) return std::nullopt;
  if (is_on_link(destination)) return destination;
  const IpAddress gateway = destination.is_v4() ? IpAddress::v4(v4_settings.gateway) : v6_router;
  return gateway.is_any() ? std::nullopt : std::optional(gateway);
}

bool has_route_to(const IpAddress& destination) {
  return !source_for(destination).is_any() && (is_own(destination) || destination.is_multicast() ||
                                               is_broadcast(destination) || next_hop(destination));
}

IpAddress source_for(const IpAddress& destination) {
  if (destination.is_v4())
    return IpAddress::v4(destination.is_loopback() ? loopback_address : v4_settings.address);
  if (destination.is_loopback()) return destination;
  IpAddress best;
  for (const OwnAddress& own : own_addresses()) {
    const IpAddress& address = own.address;
    if (address.is_v4() || address.is_loopback() || address.needs_scope() != destination.needs_scope())
      continue;
    if (best.is_any() || common_bits(address, destination) > common_bits(best, destination)) best = address;
  }
  return best;
}

bool is_own(u32 address) { return is_own(IpAddress::v4(address)); }
bool has_route_to(u32 destination) { return has_route_to(IpAddress::v4(destination)); }

}  // namespace farseal::kernel
