#include <sys/socket.h>

#include "unikernel/files/generated.h"
#include "unikernel/net/interfaces.h"
#include "unikernel/net/ports.h"
#include "unikernel/net/stack.h"

namespace farseal::kernel {
namespace {

void print_hex(Buffer& out, u64 number, int digits) {
  while (digits-- > 0) out.append({&"0123456789abcdef"[number >> 4 * digits & 15], 1});
}

void write_name_server(Buffer& out) {
  if (const u32 server = own_address().name_server) out.print("nameserver ", describe(server), "\n");
}

// Java takes a machine without this file to have no IPv6.
void write_v6_addresses(Buffer& out) {
  const NetworkLocked locked;
  for (const OwnAddress& own : own_addresses()) {
    if (own.address.is_v4()) continue;
    const u32 scope = own.address.is_loopback() ? 0x10 : own.address.is_link_local() ? 0x20 : 0;
    const u32 is_permanent = own.expires_ns == never ? 0x80 : 0;
    print_hex(out, own.address.high, 16);
    print_hex(out, own.address.low, 16);
    for (const u32 field : {own.interface(), own.prefix, scope, is_permanent}) {
      out.append(" ");
      print_hex(out, field, 2);
    }
    out.print(" ", interface_numbered(own.interface()).name, "\n");
  }
}

}  // namespace

void provide_network_files() {
  provide_text("/etc/hosts", "127.0.0.1 localhost farseal\n::1 localhost ip6-localhost ip6-loopback\n");
  provide_text("/etc/resolv.conf", write_name_server);
  provide_text("/proc/net/if_inet6", write_v6_addresses);
  // No group is ever joined.
  provide_text("/proc/net/igmp", "Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n");
  provide_text("/proc/net/igmp6", "");
  provide_text("/proc/sys/net/core/somaxconn", [](Buffer& out) { out.print(SOMAXCONN, "\n"); });
  provide_text("/proc/sys/net/ipv4/ip_local_port_range",
               [](Buffer& out) { out.print(first_spare_port, "\t", last_spare_port, "\n"); });
  provide_text("/proc/sys/net/ipv6/bindv6only", "0\n");
}

}  // namespace farseal::kernel
