//! The DHCP client, on an Ethernet interface of its own.

use crate::kernel::Wire;
use crate::{Bytes, instant, nanoseconds};
use alloc::boxed::Box;
use alloc::vec::Vec;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::Medium;
use smoltcp::socket::dhcpv4;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, IpCidr, Ipv4Address};

pub struct Dhcp {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
}

/// Each is 0 where there is none.
#[repr(C)]
#[derive(Default)]
pub struct Addressing {
    address: u32,
    prefix: u32,
    gateway: u32,
    name_server: u32,
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_dhcp_create(mac: &[u8; 6], seed: u64) -> Box<Dhcp> {
    let mut config = Config::new(EthernetAddress(*mac).into());
    config.random_seed = seed;
    let interface = Interface::new(config, &mut Wire::new(Medium::Ethernet, None), Instant::ZERO);
    let mut socket = dhcpv4::Socket::new();
    let mut retries = socket.get_retry_config();
    retries.discover_timeout = Duration::from_secs(1);
    retries.initial_request_timeout = Duration::from_secs(1);
    socket.set_retry_config(retries);
    let mut sockets = SocketSet::new(Vec::new());
    Box::new(Dhcp { interface, handle: sockets.add(socket), sockets })
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_dhcp_poll(dhcp: &mut Dhcp, frame: Bytes, now_ns: u64) -> u64 {
    let mut wire = Wire::new(Medium::Ethernet, Some(frame.slice()));
    dhcp.interface.poll(instant(now_ns), &mut wire, &mut dhcp.sockets);
    nanoseconds(dhcp.interface.poll_at(instant(now_ns), &dhcp.sockets))
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_dhcp_set_address(dhcp: &mut Dhcp, own: &Addressing) {
    let address = IpCidr::new(Ipv4Address::from_bits(own.address).into(), own.prefix as u8);
    dhcp.interface.update_ip_addrs(|addresses| {
        *addresses = (own.address != 0).then_some(address).into_iter().collect()
    });
    let routes = dhcp.interface.routes_mut();
    routes.remove_default_ipv4_route();
    if own.gateway != 0 {
        routes.add_default_ipv4_route(Ipv4Address::from_bits(own.gateway)).expect("the table is empty");
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_dhcp_take_lease(dhcp: &mut Dhcp, lease: &mut Addressing) -> bool {
    let Some(event) = dhcp.sockets.get_mut::<dhcpv4::Socket>(dhcp.handle).poll() else {
        return false;
    };
    *lease = match event {
        dhcpv4::Event::Deconfigured => Addressing::default(),
        dhcpv4::Event::Configured(config) => Addressing {
            address: config.address.address().to_bits(),
            prefix: config.address.prefix_len().into(),
            gateway: config.router.map_or(0, Ipv4Address::to_bits),
            name_server: config.dns_servers.first().map_or(0, |server| server.to_bits()),
        },
    };
    true
}
