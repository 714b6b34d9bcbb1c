// Listing the network's interfaces. Only the loopback is the same everywhere.
#include <ifaddrs.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include "tests/programs/conformance/sockets.h"

namespace conformance {
namespace {

bool holds(const sockaddr* address, const char* text) {
  return as_address(*reinterpret_cast<const sockaddr_in*>(address)) == ip_address(text);
}

template <typename Body>
void ask(int descriptor, uint16_t type, uint16_t flags, const Body& body) {
  const struct {
    nlmsghdr header;
    Body body;
  } request{{sizeof(request), type, static_cast<uint16_t>(NLM_F_REQUEST | flags), 77, 0}, body};
  CHECK(send(descriptor, &request, sizeof(request), 0) == sizeof(request));
}

// Visits the messages of one datagram. False if the last was the end of a list.
template <typename Visit>
bool hear(int descriptor, Visit visit) {
  alignas(nlmsghdr) static char buffer[32'768];
  const ssize_t size = recv(descriptor, nullptr, 0, MSG_PEEK | MSG_TRUNC);
  auto left = static_cast<unsigned>(recv(descriptor, buffer, sizeof(buffer), 0));
  CHECK(size > 0 && left == size);
  Address own = address_of(descriptor);
  for (auto* header = reinterpret_cast<nlmsghdr*>(buffer); NLMSG_OK(header, left);
       header = NLMSG_NEXT(header, left)) {
    CHECK(header->nlmsg_seq == 77 &&
          header->nlmsg_pid == reinterpret_cast<sockaddr_nl*>(own.generic())->nl_pid);
    if (header->nlmsg_type == NLMSG_DONE) return false;
    visit(*header, NLMSG_DATA(header));
  }
  return true;
}

BEHAVIOUR(sockets, interface_list) {
  ifaddrs* list = nullptr;
  CHECK(getifaddrs(&list) == 0);
  int found = 0;
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    CHECK(if_nametoindex(each->ifa_name) != 0);
    if (each->ifa_addr == nullptr || !holds(each->ifa_addr, "127.0.0.1")) continue;
    CHECK(strcmp(each->ifa_name, "lo") == 0 && holds(each->ifa_netmask, "255.0.0.0"));
    CHECK((~each->ifa_flags & (IFF_UP | IFF_RUNNING | IFF_LOOPBACK)) == 0);
    ++found;
  }
  freeifaddrs(list);
  char name[IF_NAMESIZE];
  CHECK(found == 1 && if_nametoindex("lo") == 1 && strcmp(if_indextoname(1, name), "lo") == 0);
  CHECK(if_nametoindex("no such") == 0 && if_indextoname(1 << 30, name) == nullptr);
}

BEHAVIOUR(sockets, interface_ioctls) {
  const int descriptor = socket(AF_INET, SOCK_DGRAM, 0);
  ifconf list{};
  CHECK(ioctl(descriptor, SIOCGIFCONF, &list) == 0 && list.ifc_len > 0 && list.ifc_len % sizeof(ifreq) == 0);
  ifreq request{};
  list = {sizeof(request), {reinterpret_cast<char*>(&request)}};
  CHECK(ioctl(descriptor, SIOCGIFCONF, &list) == 0 && list.ifc_len == sizeof(request));
  CHECK(strcmp(request.ifr_name, "lo") == 0 && holds(&request.ifr_addr, "127.0.0.1"));
  CHECK(ioctl(descriptor, SIOCGIFNETMASK, &request) == 0 && holds(&request.ifr_netmask, "255.0.0.0"));
  CHECK(ioctl(descriptor, SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_LOOPBACK) != 0);
  CHECK(ioctl(descriptor, SIOCGIFMTU, &request) == 0 && request.ifr_mtu >= 1280);
  CHECK(ioctl(descriptor, SIOCGIFHWADDR, &request) == 0 && request.ifr_hwaddr.sa_family == ARPHRD_LOOPBACK);
  request.ifr_name[0] = '?';
  CHECK_FAILS(ioctl(descriptor, SIOCGIFFLAGS, &request), ENODEV);
  CHECK_FAILS(ioctl(descriptor, SIOCGIFFLAGS, nullptr), EFAULT);
}

BEHAVIOUR(sockets, netlink_requests) {
  const int descriptor = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  int local_routes = 0;
  ask(descriptor, RTM_GETROUTE, NLM_F_DUMP, rtmsg{AF_INET, 0, 0, 0, 0, 0, 0, 0, 0});
  while (hear(descriptor, [&](const nlmsghdr& header, const void* body) {
    const auto& route = *static_cast<const rtmsg*>(body);
    CHECK(header.nlmsg_type == RTM_NEWROUTE && route.rtm_family == AF_INET);
    if (route.rtm_type == RTN_LOCAL && route.rtm_dst_len == 8) ++local_routes;
  }))
    continue;
  CHECK(local_routes == 1);

  ask(descriptor, RTM_GETLINK, 0, ifinfomsg{AF_UNSPEC, 0, 0, 1, 0, 0});
  CHECK(hear(descriptor, [](const nlmsghdr& header, const void* body) {
    CHECK(header.nlmsg_type == RTM_NEWLINK &&
          static_cast<const ifinfomsg*>(body)->ifi_type == ARPHRD_LOOPBACK);
  }));
  ask(descriptor, RTM_GETLINK, 0, ifinfomsg{AF_UNSPEC, 0, 0, 1 << 30, 0, 0});
  CHECK(hear(descriptor, [](const nlmsghdr& header, const void* body) {
    CHECK(header.nlmsg_type == NLMSG_ERROR && static_cast<const nlmsgerr*>(body)->error == -ENODEV);
  }));
  CHECK_FAILS(bind_to(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), address_of(descriptor)), EADDRINUSE);
}

}  // namespace
}  // namespace conformance
