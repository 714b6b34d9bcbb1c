//! The interface, its addresses and its frames.

use crate::kernel::Wire;
use crate::{Bytes, Stack};
use alloc::boxed::Box;
use alloc::vec::Vec;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::{Socket, dhcpv4};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, IpCidr, Ipv4Address};

/// Each is 0 where there is none.
#[repr(C)]
#[derive(Default)]
pub struct Addressing {
    address: u32,
    prefix: u32,
    gateway: u32,
    name_server: u32,
}

fn instant(ns: u64) -> Instant {
    Instant::from_micros((ns / 1000) as i64)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_create(mac: &[u8; 6], seed: u64) -> Box<Stack> {
    let mut config = Config::new(EthernetAddress(*mac).into());
    config.random_seed = seed;
    let interface = Interface::new(config, &mut Wire::default(), Instant::ZERO);
    let (sockets, alone) = (SocketSet::new(Vec::new()), SocketSet::new(Vec::new()));
    Box::new(Stack { interface, sockets, alone, dhcp: None })
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_set_address(stack: &mut Stack, own: &Addressing) {
    // The first address is the source of whatever goes through the gateway.
    let wanted = [(Ipv4Address::from_bits(own.address), own.prefix as u8), (Ipv4Address::LOCALHOST, 8)];
    stack.interface.update_ip_addrs(|addresses| {
        let given = wanted.into_iter().filter(|(address, _)| !address.is_unspecified());
        *addresses = given.map(|(address, prefix)| IpCidr::new(address.into(), prefix)).collect();
    });
    let routes = stack.interface.routes_mut();
    routes.remove_default_ipv4_route();
    if own.gateway != 0 {
        routes.add_default_ipv4_route(Ipv4Address::from_bits(own.gateway)).expect("the table is empty");
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_start_dhcp(stack: &mut Stack) {
    let mut socket = dhcpv4::Socket::new();
    let mut retries = socket.get_retry_config();
    retries.discover_timeout = Duration::from_secs(1);
    retries.initial_request_timeout = Duration::from_secs(1);
    socket.set_retry_config(retries);
    stack.dhcp = Some(stack.sockets.add(socket));
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_take_lease(stack: &mut Stack, lease: &mut Addressing) -> bool {
    let Some(event) = stack.dhcp.and_then(|handle| stack.sockets.get_mut::<dhcpv4::Socket>(handle).poll())
    else {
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

#[unsafe(no_mangle)]
extern "C" fn smoltcp_receive(stack: &mut Stack, frame: Bytes, now_ns: u64) {
    let mut wire = Wire { incoming: Some(frame.slice()), transmitted: 0 };
    stack.interface.poll_ingress_single(instant(now_ns), &mut wire, &mut stack.sockets);
}

fn transmit(interface: &mut Interface, sockets: &mut SocketSet, now_ns: u64) -> u64 {
    loop {
        let mut wire = Wire::default();
        // The sockets wait for the fragments of the last datagram, which a new one would overwrite.
        interface.poll_egress(instant(now_ns), &mut wire, &mut SocketSet::new(Vec::new()));
        if wire.transmitted == 0 {
            interface.poll_egress(instant(now_ns), &mut wire, sockets);
        }
        if wire.transmitted == 0 {
            let next = interface.poll_at(instant(now_ns), sockets);
            return next.map_or(u64::MAX, |time| time.total_micros() as u64 * 1000);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_transmit(stack: &mut Stack, now_ns: u64) -> u64 {
    transmit(&mut stack.interface, &mut stack.sockets, now_ns)
}

fn move_tcp(handle: &mut SocketHandle, from: &mut SocketSet<'static>, to: &mut SocketSet<'static>) {
    let Socket::Tcp(socket) = from.remove(*handle) else { unreachable!("the socket is not TCP's") };
    *handle = to.add(socket);
}

/// smoltcp can only visit a whole set, so the socket has one to itself for the call.
#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_transmit(stack: &mut Stack, handle: &mut SocketHandle, now_ns: u64) -> u64 {
    move_tcp(handle, &mut stack.sockets, &mut stack.alone);
    let next = transmit(&mut stack.interface, &mut stack.alone, now_ns);
    move_tcp(handle, &mut stack.alone, &mut stack.sockets);
    next
}
