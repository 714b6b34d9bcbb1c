// The calls behind libfarseal-guest.
#include "unikernel/calls.h"
#include "unikernel/machine/apic.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/machine/pci.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/memory/resizing.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/serving.h"
#include "unikernel/shutdown.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

i64 read_counter(u64 name_address, u64 name_bytes, u64 value_address) {
  std::array<char, 64> name{};
  if (name_bytes > name.size()) return -ENOENT;
  if (!copy_from_program(name.data(), name_address, name_bytes)) return -EFAULT;
  const std::optional<u64> value = shared_block().status.counters.find({name.data(), name_bytes});
  return value ? reply_with(value_address, *value) : -ENOENT;
}

i64 next_request(u64 reply, u64 reply_bytes, u64 request) {
  Thread& thread = current_thread();
  if (!thread.is_serving) join_workers();
  adios::Mailbox& mailbox = *mailbox_of(thread.core);
  adios::Packet packet;
  if (reply_bytes > packet.data.size()) stop(adios::oversized_reply(reply_bytes));
  if (reply_bytes > 0) {
    if (!copy_from_program(packet.data.data(), reply, reply_bytes)) return -EFAULT;
    packet.header = {reply_bytes, thread.request_tag};
    mailbox.reply(packet);
  }
  if (!mailbox.take(packet)) return -ESHUTDOWN;
  const auto [bytes, tag] = packet.header;
  thread.request_tag = tag;
  return copy_to_program(request, packet.data.data(), bytes) ? static_cast<i64>(bytes) : -EFAULT;
}

i64 resize(u64 local_bytes, u64 refusal_address, u64 room) {
  const Text refusal = resize_for_program(local_bytes);
  const size_t length = refusal.view().size();
  return copy_to_program(refusal_address, refusal.c_str(), std::min(length, room)) ? static_cast<i64>(length)
                                                                                   : -EFAULT;
}

i64 machine_fact(u64 fact, u64 argument) {
  const KernelLocked locked;  // PCI's two ports serve one core at a time
  if (fact == fact_apic_base) return static_cast<i64>(read_msr(Msr::apic_base));
  if (fact == fact_apic_id) return apic_id();
  if (fact == fact_pci_word) return PciDevice(1U << 31 | (argument & 0xff'ff00)).read(argument & 0xfc);
  if (fact != fact_frame || argument >= program_end) return -EINVAL;
  const PageTableEntry* entry = look_up(argument).entry;
  const Mapping mapping = entry != nullptr ? entry->get() : Mapping{};
  return mapping.has(Mapping::holds_frame) ? static_cast<i64>(mapping.bits & Mapping::address_bits) : 0;
}

}  // namespace

Outcome farseal_syscall(const Syscall& call) {
  switch (call.number) {
    case call_hello:
      return 0;
    case call_counter:
      return read_counter(call[0], call[1], call[2]);
    case call_next_request:
      return next_request(call[0], call[1], call[2]);
    case call_workers:
      return shared_block().options.number("workers");
    case call_machine_fact:
      return machine_fact(call[0], call[1]);
    case call_resize:
      return resize(call[0], call[1], call[2]);
    default:
      return program_rnic_syscall(call);
  }
}

}  // namespace farseal::kernel
