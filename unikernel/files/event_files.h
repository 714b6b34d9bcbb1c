// eventfd, timerfd and signalfd.
#pragma once

#include "unikernel/files/file.h"
#include "unikernel/process/timers.h"

namespace farseal::kernel {

// Seeking one succeeds, and does nothing.
class EventFile : public File {
 public:
  using File::File;
  i64 seek(i64 /*offset*/, int /*whence*/) override { return 0; }
};

class EventCounter final : public EventFile {
 public:
  EventCounter(int open_flags, u64 count, bool is_semaphore)
      : EventFile(open_flags), count_(count), is_semaphore_(is_semaphore) {}

  i64 read(Transfer& transfer) override;
  i64 write(Transfer& transfer) override;
  u32 events() override;

 private:
  u64 count_;
  bool is_semaphore_;
};

class TimerFile final : public EventFile, public Timer {
 public:
  TimerFile(int open_flags, int clock_id) : EventFile(open_flags, Kind::timer), clock(clock_id) {}
  ~TimerFile() override { set(never); }

  void restart(u64 first_deadline, u64 then_every);
  i64 read(Transfer& transfer) override;
  u32 events() override;

  const int clock;

 private:
  void expire(u64 count) override;

  u64 expirations_ = 0;
};

class SignalFile final : public EventFile, public Watcher {
 public:
  explicit SignalFile(int open_flags);
  ~SignalFile() override;

  i64 read(Transfer& transfer) override;
  u32 events() override;

  u64 signals = 0;

 private:
  void notice(u32 happened) override { notify(watchers, happened); }
};

}  // namespace farseal::kernel
