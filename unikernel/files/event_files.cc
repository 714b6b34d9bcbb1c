#include "unikernel/files/event_files.h"

#include <sys/signalfd.h>

#include "unikernel/process/signals.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u64 highest_count = ~u64{0} - 1;

i64 give_count(Transfer& transfer, u64 count) { return transfer.give(bytes_of(count)) ? 0 : -EFAULT; }

signalfd_siginfo as_record(const siginfo_t& info) {
  signalfd_siginfo record{};
  record.ssi_signo = info.si_signo;
  record.ssi_code = info.si_code;
  if (info.si_code == SI_TIMER) {
    record.ssi_tid = info.si_timerid;
    record.ssi_overrun = info.si_overrun;
  } else {
    record.ssi_pid = info.si_pid;
    record.ssi_uid = info.si_uid;
  }
  record.ssi_int = info.si_value.sival_int;
  record.ssi_ptr = reinterpret_cast<u64>(info.si_value.sival_ptr);
  return record;
}

}  // namespace

i64 EventCounter::read(Transfer& transfer) {
  if (transfer.left() < sizeof(count_)) return -EINVAL;
  if (count_ == 0) return -EAGAIN;
  const u64 taken = is_semaphore_ ? 1 : count_;
  count_ -= taken;
  notify(watchers, writable);
  return give_count(transfer, taken);
}

i64 EventCounter::write(Transfer& transfer) {
  u64 added = 0;
  if (transfer.left() < sizeof(added)) return -EINVAL;
  if (!transfer.take(bytes_of(added))) return -EFAULT;
  if (added > highest_count - count_) {
    transfer.undo(sizeof(added));
    return added > highest_count ? -EINVAL : -EAGAIN;
  }
  count_ += added;
  notify(watchers, readable);
  return 0;
}

u32 EventCounter::events() { return (count_ > 0 ? readable : 0) | (count_ < highest_count ? writable : 0); }

void TimerFile::restart(u64 first_deadline, u64 then_every) {
  expirations_ = 0;
  set(first_deadline, then_every);
}

i64 TimerFile::read(Transfer& transfer) {
  if (transfer.left() < sizeof(expirations_)) return -EINVAL;
  expire_timers();
  return expirations_ > 0 ? give_count(transfer, std::exchange(expirations_, 0)) : -EAGAIN;
}

u32 TimerFile::events() { return expirations_ > 0 ? readable : 0; }

void TimerFile::expire(u64 count) {
  expirations_ += count;
  notify(watchers, readable);
}

SignalFile::SignalFile(int open_flags) : EventFile(open_flags, Kind::signals) {
  signal_watchers().push_back(*this);
}

SignalFile::~SignalFile() { signal_watchers().remove(*this); }

i64 SignalFile::read(Transfer& transfer) {
  if (transfer.left() < sizeof(signalfd_siginfo)) return -EINVAL;
  while (transfer.left() >= sizeof(signalfd_siginfo)) {
    const std::optional<siginfo_t> info = take_signal(signals);
    if (!info) return transfer.done() > 0 ? 0 : -EAGAIN;
    signalfd_siginfo record = as_record(*info);
    if (!transfer.give(bytes_of(record))) return -EFAULT;
  }
  return 0;
}

u32 SignalFile::events() { return (pending_signals() & signals) != 0 ? readable : 0; }

}  // namespace farseal::kernel
