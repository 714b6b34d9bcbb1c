// The system calls that the unikernel adds to Linux's. Programs link them statically, so they never change.
#pragma once

namespace farseal::kernel {

// Far above Linux's own numbers, and below the bit that marks its x32 calls. launch/program_rnic.h has more.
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
  // (MachineFact, argument) -> its value, or EINVAL. It changes nothing, and is for checking a machine.
  call_machine_fact,
  // (local_bytes, char* refusal, refusal_room) -> 0, or the length of a refusal.
  call_resize,
};

enum MachineFact : long {
  fact_apic_base,  // this core's register
  fact_apic_id,    // of this core
  fact_pci_word,   // at bus << 16 | slot << 11 | function << 8 | offset
  fact_frame,      // the physical address of the program's page at that address, or 0 if it is not local
};

}  // namespace farseal::kernel
