use crate::kernel::{ETHERNET_HEADER, LARGEST_FRAME, Wire};
use crate::{Bytes, instant, nanoseconds};
use alloc::boxed::Box;
use alloc::vec;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::Medium;
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{HardwareAddress, IPV6_MIN_MTU, IpEndpoint, Ipv6Address};

/// An interface for each version of IP. Both take any address as their own.
pub struct Stack([Interface; 2]);

/// A set of one socket.
pub struct Handle {
    sockets: SocketSet<'static>,
    only: SocketHandle,
    local: IpEndpoint,
    is_v6: bool,
}

#[repr(C)]
pub struct Endpoint {
    high: u64,
    low: u64,
    port: u16,
}

impl From<&Endpoint> for IpEndpoint {
    fn from(endpoint: &Endpoint) -> Self {
        let address = Ipv6Address::from_bits(u128::from(endpoint.high) << 64 | u128::from(endpoint.low));
        Self::new(address.to_canonical().into(), endpoint.port)
    }
}

#[repr(u8)]
enum Phase {
    Listening,
    Opening,
    Open,
    TimeWait,
    Closed,
}

#[repr(C)]
pub struct Status {
    phase: Phase,
    peer_has_finished: bool,
    has_more_to_say: bool,
    received: usize,
    unacknowledged: usize,
}

#[repr(C)]
pub struct Tuning {
    probe_s: u32,
    give_up_s: u32,
    hop_limit: u8,
    no_delay: bool,
}

fn socket(handle: &mut Handle) -> &mut Socket<'static> {
    handle.sockets.get_mut(handle.only)
}

/// smoltcp does not discover a path's MTU, and no IPv6 router cuts a packet up, so IPv6 keeps to the least.
#[unsafe(no_mangle)]
extern "C" fn smoltcp_create(seed: u64) -> Box<Stack> {
    Box::new(Stack([LARGEST_FRAME - ETHERNET_HEADER, IPV6_MIN_MTU].map(|largest| {
        let (mut config, mut wire) = (Config::new(HardwareAddress::Ip), Wire::new(Medium::Ip, None));
        (config.random_seed, wire.largest) = (seed.rotate_left(largest as u32), largest);
        let mut interface = Interface::new(config, &mut wire, Instant::ZERO);
        interface.set_any_ip(true);
        interface
    })))
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_create(incoming: Bytes, outgoing: Bytes, local: &Endpoint) -> Box<Handle> {
    let mut socket = Socket::new(SocketBuffer::new(incoming.slice()), SocketBuffer::new(outgoing.slice()));
    socket.set_congestion_control(CongestionControl::Reno);
    let mut sockets = SocketSet::new(vec![SocketStorage::EMPTY]);
    Box::new(Handle { only: sockets.add(socket), sockets, local: local.into(), is_v6: local.high != 0 })
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_destroy(_handle: Box<Handle>) {}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_listen(handle: &mut Handle) {
    let local = handle.local;
    _ = socket(handle).listen(local);
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_connect(stack: &mut Stack, handle: &mut Handle, remote: &Endpoint) {
    let (context, local) = (stack.0[usize::from(handle.is_v6)].context(), handle.local);
    _ = socket(handle).connect(context, remote, local);
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_tune(handle: &mut Handle, tuning: Tuning) {
    let seconds = |count: u32| (count != 0).then(|| Duration::from_secs(count.into()));
    let socket = socket(handle);
    socket.set_nagle_enabled(!tuning.no_delay);
    socket.set_keep_alive(seconds(tuning.probe_s));
    socket.set_timeout(seconds(tuning.give_up_s));
    socket.set_hop_limit((tuning.hop_limit != 0).then_some(tuning.hop_limit));
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_receive(
    stack: &mut Stack,
    handle: Option<&mut Handle>,
    packet: Bytes,
    now_ns: u64,
) {
    let packet = packet.slice();
    let interface = &mut stack.0[usize::from(packet[0] >> 4 == 6)];
    let mut none = SocketSet::new(&mut [][..]);
    let sockets = handle.map_or(&mut none, |handle| &mut handle.sockets);
    interface.poll_ingress_single(instant(now_ns), &mut Wire::new(Medium::Ip, Some(packet)), sockets);
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_transmit(stack: &mut Stack, handle: &mut Handle, now_ns: u64) -> u64 {
    let interface = &mut stack.0[usize::from(handle.is_v6)];
    loop {
        let mut wire = Wire::new(Medium::Ip, None);
        interface.poll_egress(instant(now_ns), &mut wire, &mut handle.sockets);
        let next = nanoseconds(interface.poll_at(instant(now_ns), &handle.sockets));
        if !wire.transmitted || next > now_ns {
            return next;
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_status(handle: &mut Handle) -> Status {
    let socket = socket(handle);
    let state = socket.state();
    Status {
        phase: match state {
            State::Listen => Phase::Listening,
            State::SynSent | State::SynReceived => Phase::Opening,
            State::TimeWait => Phase::TimeWait,
            State::Closed => Phase::Closed,
            _ => Phase::Open,
        },
        peer_has_finished: matches!(
            state,
            State::CloseWait | State::LastAck | State::Closing | State::TimeWait
        ) || socket.peek(0) == Err(RecvError::Finished),
        received: socket.recv_queue(),
        unacknowledged: socket.send_queue(),
        has_more_to_say: socket.remote_endpoint().is_some(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_send(handle: &mut Handle, bytes: Bytes) -> usize {
    socket(handle).send_slice(bytes.slice()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_peek(handle: &mut Handle, bytes: Bytes) -> usize {
    socket(handle).peek_slice(bytes.slice()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_consume(handle: &mut Handle, mut count: usize) {
    while let Ok(taken @ 1..) = socket(handle).recv(|held| (held.len().min(count), held.len().min(count))) {
        count -= taken;
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_finish(handle: &mut Handle) {
    socket(handle).close();
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_reset(handle: &mut Handle) {
    socket(handle).abort();
}
