//! smoltcp behind a C interface. `../smoltcp.h` declares it and gives its rules; the policy is all in C++.
#![no_std]

extern crate alloc;

mod interface;
mod kernel;
mod tcp;
mod udp;

use alloc::boxed::Box;
use smoltcp::iface::{Interface, SocketHandle, SocketSet};
use smoltcp::socket::AnySocket;
use smoltcp::wire::{IpAddress, IpEndpoint, IpListenEndpoint, Ipv4Address};

pub struct Stack {
    interface: Interface,
    sockets: SocketSet<'static>,
    /// Empty between calls. It holds a socket that transmits by itself.
    alone: SocketSet<'static>,
    dhcp: Option<SocketHandle>,
}

impl Stack {
    fn add(&mut self, socket: impl AnySocket<'static>) -> Box<SocketHandle> {
        Box::new(self.sockets.add(socket))
    }
}

/// An address of 0 is any.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Endpoint {
    address: u32,
    port: u16,
}

impl From<Endpoint> for IpEndpoint {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(Ipv4Address::from_bits(endpoint.address).into(), endpoint.port)
    }
}

impl From<Endpoint> for IpListenEndpoint {
    fn from(endpoint: Endpoint) -> Self {
        if endpoint.address == 0 { endpoint.port.into() } else { IpEndpoint::from(endpoint).into() }
    }
}

impl From<IpEndpoint> for Endpoint {
    fn from(endpoint: IpEndpoint) -> Self {
        let IpAddress::Ipv4(address) = endpoint.addr;
        Self { address: address.to_bits(), port: endpoint.port }
    }
}

/// Memory that C++ lends, or is lent.
#[repr(C)]
pub struct Bytes {
    data: *mut u8,
    size: usize,
}

impl Bytes {
    fn of(slice: &[u8]) -> Self {
        Self { data: slice.as_ptr().cast_mut(), size: slice.len() }
    }

    fn slice(self) -> &'static mut [u8] {
        if self.size == 0 {
            return &mut [];
        }
        // SAFETY: C++ keeps the memory, and leaves it alone, for the call or for the life of the socket.
        unsafe { core::slice::from_raw_parts_mut(self.data, self.size) }
    }
}

#[unsafe(no_mangle)]
#[allow(clippy::boxed_local, reason = "C++ gives the box back")]
extern "C" fn smoltcp_destroy(stack: &mut Stack, socket: Box<SocketHandle>) {
    stack.sockets.remove(*socket);
}
