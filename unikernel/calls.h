// The system calls that the unikernel adds to Linux's. Programs link them statically, so they never change.
#pragma once

namespace farseal::kernel {

// Far above Linux's own numbers, and below the bit that marks its x32 calls.
enum Call : long {
  // () -> 0. ENOSYS means that this is not the unikernel.
  call_hello = 0xFA000,
  // (name, name_bytes, u64* value) -> 0, or ENOENT.
  call_counter,
  // (reply, reply_bytes, request) -> the next request's bytes, or ESHUTDOWN when serving is over.
  // Sends the reply if there is one, then parks the thread as one of the dispatcher's unithreads.
  call_next_request,
  // () -> the number of workers, each of which wants a pool of threads.
  call_workers,
};

}  // namespace farseal::kernel
