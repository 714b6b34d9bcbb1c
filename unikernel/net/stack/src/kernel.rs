//! What the kernel supplies: memory, a way to stop, and a wire.

use crate::Bytes;
use core::alloc::{GlobalAlloc, Layout};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

const LARGEST_FRAME: usize = 1514;

unsafe extern "C" {
    safe fn kernel_allocate(bytes: usize) -> *mut u8;
    fn kernel_free(memory: *mut u8, bytes: usize);
    safe fn kernel_panic(message: Bytes) -> !;
    safe fn kernel_can_transmit() -> bool;
    safe fn kernel_transmit(frame: Bytes);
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

/// The precompiled `core` names these two, though nothing here unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[unsafe(export_name = "_Unwind_Resume")]
extern "C" fn resume_unwinding() -> ! {
    kernel_panic(Bytes::of(b"it tried to unwind"))
}

#[derive(Default)]
pub struct Wire<'a> {
    pub incoming: Option<&'a [u8]>,
    pub transmitted: usize,
}

pub struct Incoming<'a>(&'a [u8]);
pub struct Outgoing<'a>(&'a mut usize);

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
        Some((Incoming(self.incoming.take()?), Outgoing(&mut self.transmitted)))
    }

    fn transmit(&mut self, _now: Instant) -> Option<Outgoing<'_>> {
        kernel_can_transmit().then_some(Outgoing(&mut self.transmitted))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = LARGEST_FRAME;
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
        let result = write(&mut frame[..bytes]);
        kernel_transmit(Bytes::of(&frame[..bytes]));
        *self.0 += 1;
        result
    }
}
