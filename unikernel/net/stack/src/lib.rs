//! smoltcp behind a C interface. `../smoltcp.h` declares it and gives its rules; the policy is all in C++.
#![no_std]

extern crate alloc;

mod dhcp;
mod kernel;
mod tcp;

use smoltcp::time::Instant;

fn instant(ns: u64) -> Instant {
    Instant::from_micros((ns / 1000) as i64)
}

fn nanoseconds(time: Option<Instant>) -> u64 {
    time.map_or(u64::MAX, |time| time.total_micros() as u64 * 1000)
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
