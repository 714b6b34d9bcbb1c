//! What the kernel supplies: memory, a way to stop, and a wire.

use crate::Bytes;
use core::alloc::{GlobalAlloc, Layout};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

pub const LARGEST_FRAME: usize = 1514;
pub const ETHERNET_HEADER: usize = 14;

unsafe extern "C" {
    safe fn kernel_allocate(bytes: usize) -> *mut u8;
    fn kernel_free(memory: *mut u8, bytes: usize);
    safe fn kernel_panic(message: Bytes) -> !;
    safe fn kernel_can_transmit() -> bool;
    safe fn kernel_transmit_frame(frame: Bytes);
    /// The kernel fills in the frame's Ethernet header.
    safe fn kernel_transmit_packet(frame: Bytes);
}

struct Heap;

// SAFETY: the kernel's heap aligns a block to its size, and a padded size is at least the alignment.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        kernel_allocate(layout.pad_to_align().size())
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller passes what alloc() gave.
        unsafe { kernel_free(memory, layout.pad_to_align().size()) }
    }
}

#[global_allocator]
static HEAP: Heap = Heap;

#[panic_handler]
fn panic(information: &core::panic::PanicInfo) -> ! {
    kernel_panic(Bytes::of(alloc::format!("{information}").as_bytes()))
}

/// The precompiled `core` names it, though nothing here unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

pub struct Wire<'a> {
    incoming: Option<&'a [u8]>,
    medium: Medium,
    /// Only an interface's creation asks for it.
    pub largest: usize,
    pub transmitted: bool,
}

impl<'a> Wire<'a> {
    pub fn new(medium: Medium, incoming: Option<&'a [u8]>) -> Self {
        Self { incoming, medium, largest: LARGEST_FRAME, transmitted: false }
    }
}

pub struct Incoming<'a>(&'a [u8]);
pub struct Outgoing<'a>(Medium, &'a mut bool);

impl phy::Device for Wire<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _now: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        Some((Incoming(self.incoming.take()?), Outgoing(self.medium, &mut self.transmitted)))
    }

    fn transmit(&mut self, _now: Instant) -> Option<Outgoing<'_>> {
        kernel_can_transmit().then_some(Outgoing(self.medium, &mut self.transmitted))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = self.medium;
        capabilities.max_transmission_unit = self.largest;
        capabilities
    }
}

impl phy::RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, write: F) -> R {
        let mut frame = [0; LARGEST_FRAME];
        let start = if self.0 == Medium::Ip { ETHERNET_HEADER } else { 0 };
        let result = write(&mut frame[start..start + bytes]);
        let lent = Bytes { data: frame.as_mut_ptr(), size: start + bytes };
        if self.0 == Medium::Ip {
            kernel_transmit_packet(lent)
        } else {
            kernel_transmit_frame(lent)
        }
        *self.1 = true;
        result
    }
}
