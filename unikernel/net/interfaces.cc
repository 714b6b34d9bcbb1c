#include "unikernel/net/interfaces.h"

#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <bit>

#include "unikernel/memory/program_memory.h"
#include "unikernel/net/card.h"
#include "unikernel/net/frames.h"
#include "unikernel/net/socket.h"
#include "unikernel/net/stack.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

std::optional<OwnAddress> v4_address_of(u32 interface) {
  const NetworkLocked locked;
  for (const OwnAddress& own : own_addresses()) {
    if (own.address.is_v4() && own.interface() == interface) return own;
  }
  return std::nullopt;
}

sockaddr generic(u32 address) {
  return std::bit_cast<sockaddr>(sockaddr_in{AF_INET, 0, {__builtin_bswap32(address)}, {}});
}

void put_name(ifreq& request, std::string_view name) {
  std::ranges::fill(request.ifr_name, 0);
  std::ranges::copy(name, request.ifr_name);
}

// With no buffer, it tells the size that one needs.
i64 list_addresses(u64 address) {
  std::optional<ifconf> list = read_program<ifconf>(address);
  if (!list) return -EFAULT;
  const auto buffer = reinterpret_cast<u64>(list->ifc_buf);
  const int room = std::exchange(list->ifc_len, 0);
  for (u32 number = 1; number <= interface_count(); ++number) {
    const std::optional<OwnAddress> own = v4_address_of(number);
    if (!own || (buffer != 0 && std::cmp_less(room, list->ifc_len + sizeof(ifreq)))) continue;
    ifreq entry{};
    put_name(entry, interface_numbered(number).name);
    entry.ifr_addr = generic(own->address.as_v4());
    if (buffer != 0 && !write_program(buffer + list->ifc_len, entry)) return -EFAULT;
    list->ifc_len += sizeof(entry);
  }
  return reply_with(address, *list);
}

i64 tell_address(u32 command, const Interface& interface, ifreq& request) {
  const std::optional<OwnAddress> own = v4_address_of(interface.number);
  if (!own) return -EADDRNOTAVAIL;
  const u32 broadcast = own->broadcast().as_v4();
  request.ifr_addr = generic(command == SIOCGIFNETMASK    ? ~(broadcast ^ own->network().as_v4())
                             : command != SIOCGIFBRDADDR  ? own->address.as_v4()
                             : own->address.is_loopback() ? 0
                                                          : broadcast);
  return 0;
}

i64 tell(u32 command, ifreq& request) {
  if (command == SIOCGIFNAME) {
    if (request.ifr_ifindex < 1 || std::cmp_greater(request.ifr_ifindex, interface_count())) return -ENODEV;
    put_name(request, interface_numbered(request.ifr_ifindex).name);
    return 0;
  }
  std::string_view name(request.ifr_name, IFNAMSIZ - 1);
  const std::optional<Interface> interface = interface_named(take_until(name, '\0'));
  if (!interface) return -ENODEV;
  switch (command) {
    case SIOCGIFINDEX:
      request.ifr_ifindex = static_cast<int>(interface->number);
      return 0;
    case SIOCGIFFLAGS:
      request.ifr_flags = static_cast<short>(interface->flags);
      return 0;
    case SIOCGIFMTU:
      request.ifr_mtu = static_cast<int>(interface->mtu);
      return 0;
    case SIOCGIFMETRIC:
    case SIOCGIFTXQLEN:
      request.ifr_metric = 0;
      return 0;
    case SIOCGIFHWADDR:
      request.ifr_hwaddr = {interface->hardware_type, {}};
      std::ranges::copy(interface->mac, request.ifr_hwaddr.sa_data);
      return 0;
    default:
      return tell_address(command, *interface, request);
  }
}

}  // namespace

u32 interface_count() { return has_nic() ? nic_interface : loopback_interface; }

Interface interface_numbered(u32 number) {
  constexpr u16 working = IFF_UP | IFF_RUNNING;
  if (number == loopback_interface) return {number, "lo", working | IFF_LOOPBACK, ARPHRD_LOOPBACK, 65536, {}};
  return {number, "eth0", working | IFF_BROADCAST, ARPHRD_ETHER, largest_packet, own_mac()};
}

std::optional<Interface> interface_named(std::string_view name) {
  for (u32 number = 1; number <= interface_count(); ++number) {
    if (interface_numbered(number).name == name) return interface_numbered(number);
  }
  return std::nullopt;
}

i64 Socket::control(u32 request, u64 address) {
  switch (request) {
    case SIOCINQ:  // only a listener has no unread_bytes()
      return -EINVAL;
    case SIOCOUTQ:
      return is_listening() && domain != AF_UNIX ? -EINVAL
                                                 : reply_with(address, static_cast<int>(unsent_bytes()));
    case SIOCGIFCONF:
      return list_addresses(address);
    case SIOCGIFNAME:
    case SIOCGIFINDEX:
    case SIOCGIFFLAGS:
    case SIOCGIFMTU:
    case SIOCGIFMETRIC:
    case SIOCGIFTXQLEN:
    case SIOCGIFHWADDR:
    case SIOCGIFADDR:
    case SIOCGIFDSTADDR:
    case SIOCGIFBRDADDR:
    case SIOCGIFNETMASK: {
      std::optional<ifreq> question = read_program<ifreq>(address);
      const i64 error = question ? tell(request, *question) : -EFAULT;
      return error != 0 ? error : reply_with(address, *question);
    }
    default:
      return -ENOTTY;
  }
}

}  // namespace farseal::kernel
