use crate::{Bytes, Endpoint, Stack};
use alloc::boxed::Box;
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::time::Duration;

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
    received: usize,
    unacknowledged: usize,
    local: Endpoint,
    remote: Endpoint,
}

fn socket<'a>(stack: &'a mut Stack, handle: &SocketHandle) -> &'a mut Socket<'static> {
    stack.sockets.get_mut(*handle)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_create(stack: &mut Stack, incoming: Bytes, outgoing: Bytes) -> Box<SocketHandle> {
    let mut socket = Socket::new(SocketBuffer::new(incoming.slice()), SocketBuffer::new(outgoing.slice()));
    socket.set_congestion_control(CongestionControl::Reno);
    stack.add(socket)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_listen(stack: &mut Stack, handle: &SocketHandle, local: Endpoint) -> bool {
    socket(stack, handle).listen(local).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_connect(
    stack: &mut Stack,
    handle: &SocketHandle,
    local: Endpoint,
    remote: Endpoint,
) -> bool {
    stack.sockets.get_mut::<Socket>(*handle).connect(stack.interface.context(), remote, local).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_tune(
    stack: &mut Stack,
    handle: &SocketHandle,
    no_delay: bool,
    probe_s: u32,
    give_up_s: u32,
) {
    let seconds = |count: u32| (count != 0).then(|| Duration::from_secs(count.into()));
    let socket = socket(stack, handle);
    socket.set_nagle_enabled(!no_delay);
    socket.set_keep_alive(seconds(probe_s));
    socket.set_timeout(seconds(give_up_s));
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_status(stack: &mut Stack, handle: &SocketHandle) -> Status {
    let socket = socket(stack, handle);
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
        local: socket.local_endpoint().map(Into::into).unwrap_or_default(),
        remote: socket.remote_endpoint().map(Into::into).unwrap_or_default(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_send(stack: &mut Stack, handle: &SocketHandle, bytes: Bytes) -> usize {
    socket(stack, handle).send_slice(bytes.slice()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_peek(stack: &mut Stack, handle: &SocketHandle, bytes: Bytes) -> usize {
    socket(stack, handle).peek_slice(bytes.slice()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_consume(stack: &mut Stack, handle: &SocketHandle, mut count: usize) {
    while let Ok(taken @ 1..) =
        socket(stack, handle).recv(|held| (held.len().min(count), held.len().min(count)))
    {
        count -= taken;
    }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_finish(stack: &mut Stack, handle: &SocketHandle) {
    socket(stack, handle).close();
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_tcp_reset(stack: &mut Stack, handle: &SocketHandle) {
    socket(stack, handle).abort();
}
