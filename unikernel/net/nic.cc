// Chooses the one port that the machine uses.
#include "unikernel/net/nic.h"

#include <algorithm>

#include "unikernel/net/intel_port.h"
#include "unikernel/shutdown.h"

namespace farseal::kernel {
namespace {

Nic& find_by_address(u32 buses, const Mac& wanted) {
  Text others;
  const auto is_wanted = [&](const Mac& mac) {
    others.add(others.empty() ? "" : ", ", describe_mac(mac));
    return mac == wanted;
  };
  for (const std::optional<IntelPort>& port : IntelPort::find_all(buses)) {
    if (port && is_wanted(port->mac())) return start_intel_card(*port);
  }
  if (Nic* nic = find_virtio_net(buses); nic != nullptr && is_wanted(nic->mac)) return *nic;
  stop(Text("no port has mac=", describe_mac(wanted), "; the kernel can drive ",
            others.empty() ? Text("none here") : others));
}

}  // namespace

Nic* find_nic(u32 buses, const std::optional<Mac>& wanted) {
  if (wanted) return &find_by_address(buses, *wanted);
  if (Nic* nic = find_virtio_net(buses)) return nic;
  const IntelPort::List ports = IntelPort::find_all(buses);
  if (!ports[0]) return nullptr;
  if (!ports[1]) return &start_intel_card(*ports[0]);
  Nic& nic = start_intel_card(IntelPort::first_with_link(ports));
  report(Text("of several ports the kernel uses ", describe_mac(nic.mac), "; mac= chooses another"));
  return &nic;
}

}  // namespace farseal::kernel
