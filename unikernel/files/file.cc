#include "unikernel/files/file.h"

#include <sys/socket.h>

#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {

void notify(const Watchers& watchers, u32 events) {
  for (Watcher& watcher : watchers) watcher.notice(events);
}

File::~File() {
  while (Watcher* watcher = watchers.pop_front()) watcher->lose_file();
}

Watch::Watch(File& file, u32 events)
    : file_(&file), events_(events | always_reported), thread_(current_thread()) {
  file.watchers.push_back(*this);
}

Watch::~Watch() { file_->watchers.remove(*this); }

void Watch::notice(u32 events) {
  // It may be waiting for a turn or a page, between two looks at its files.
  if ((events & events_) != 0 && thread_.state == Thread::State::asleep) wake(thread_);
}

i64 Blocking::wait() {
  if ((file_.flags & O_NONBLOCK) != 0 || (message_flags_ & MSG_DONTWAIT) != 0) return -EAGAIN;
  const u64 patience = file_.patience_ns(writing_);
  if (!deadline_) deadline_ = patience == never ? never : monotonic_ns() + patience;
  const Watch watch(file_, writing_ ? writable : readable);
  const i64 result = sleep_until(*deadline_);
  return result == -ETIMEDOUT ? -EAGAIN : patience == never ? restartable(result) : result;
}

i64 read_file(File& file, Transfer& transfer) {
  if (!file.can_read()) return -EBADF;
  const bool wants_all = (transfer.flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
  for (Blocking blocking(file, false, transfer.flags);;) {
    const size_t before = transfer.done();
    i64 error = file.read(transfer);
    if (error == 0 && wants_all && transfer.left() > 0 && transfer.done() > before &&
        transfer.datagram_bytes == 0)
      continue;
    if (error == -EAGAIN) {
      error = blocking.wait();
      if (error == 0) continue;
    }
    if (transfer.done() > 0) note_event(file.opened_as, IN_ACCESS);
    return transfer.done() > 0 ? static_cast<i64>(transfer.done()) : error;
  }
}

i64 write_file(File& file, Transfer& transfer) {
  if (!file.can_write()) return -EBADF;
  for (Blocking blocking(file, true, transfer.flags);;) {
    i64 error = file.write(transfer);
    if (error == -EAGAIN) {
      error = blocking.wait();
      if (error == 0) continue;
    }
    const bool unheard = error == -EPIPE && (transfer.done() == 0 || file.kind != File::Kind::socket);
    if (unheard && (transfer.flags & MSG_NOSIGNAL) == 0)
      send_signal(&current_thread(), signal_info(SIGPIPE, SI_USER));
    if (transfer.done() > 0) note_event(file.opened_as, IN_MODIFY);
    return transfer.done() > 0 ? static_cast<i64>(transfer.done()) : error;
  }
}

}  // namespace farseal::kernel
