// The calls behind libfarseal-guest.
#include "unikernel/calls.h"
#include "unikernel/machine/launcher_device.h"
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
      return shared_block().paging.workers;
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
