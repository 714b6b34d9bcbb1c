use crate::{Bytes, Endpoint, Stack};
use alloc::boxed::Box;
use alloc::vec;
use smoltcp::iface::SocketHandle;
use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, Socket};
use smoltcp::wire::IpEndpoint;

#[repr(C)]
pub struct Status {
    received: usize,
    unsent: usize,
}

fn socket<'a>(stack: &'a mut Stack, handle: &SocketHandle) -> &'a mut Socket<'static> {
    stack.sockets.get_mut(*handle)
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_udp_create(stack: &mut Stack, incoming: Bytes, outgoing: Bytes) -> Box<SocketHandle> {
    let queue =
        |bytes: Bytes| PacketBuffer::new(vec![PacketMetadata::EMPTY; bytes.size / 512], bytes.slice());
    stack.add(Socket::new(queue(incoming), queue(outgoing)))
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_udp_bind(stack: &mut Stack, handle: &SocketHandle, local: Endpoint) -> bool {
    let socket = socket(stack, handle);
    socket.close();
    socket.bind(local).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_udp_status(stack: &mut Stack, handle: &SocketHandle) -> Status {
    let socket = socket(stack, handle);
    Status { received: socket.recv_queue(), unsent: socket.send_queue() }
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_udp_send(
    stack: &mut Stack,
    handle: &SocketHandle,
    bytes: Bytes,
    remote: Endpoint,
) -> bool {
    socket(stack, handle).send_slice(bytes.slice(), IpEndpoint::from(remote)).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_udp_peek(
    stack: &mut Stack,
    handle: &SocketHandle,
    bytes: &mut Bytes,
    sender: &mut Endpoint,
) -> bool {
    let Ok((datagram, about)) = socket(stack, handle).peek() else {
        return false;
    };
    (*bytes, *sender) = (Bytes::of(datagram), about.endpoint.into());
    true
}

#[unsafe(no_mangle)]
extern "C" fn smoltcp_udp_pop(stack: &mut Stack, handle: &SocketHandle) -> bool {
    socket(stack, handle).recv().is_ok()
}
