// The network's interfaces as the program sees them: lo, and eth0 if there is a NIC.
#pragma once

#include "unikernel/net/nic.h"
#include "unikernel/net/routes.h"

namespace farseal::kernel {

struct Interface {
  u32 number;
  std::string_view name;
  u16 flags;          // IFF_
  u16 hardware_type;  // ARPHRD_
  u32 mtu;
  Mac mac;
};

// They are numbered from 1.
u32 interface_count();
Interface interface_numbered(u32 number);
std::optional<Interface> interface_named(std::string_view name);

// /etc/hosts, /etc/resolv.conf, and the network's part of /proc.
void provide_network_files();

}  // namespace farseal::kernel
