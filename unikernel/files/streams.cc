#include "unikernel/files/streams.h"

#include <asm/ioctls.h>
#include <asm/termbits.h>

#include "unikernel/files/descriptors.h"
#include "unikernel/machine/launcher_device.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {
namespace {

constinit std::atomic<u32> calling;  // a bit for each stream

bool is_served(size_t index) {
  const launch::Stream& stream = shared_block().streams[index];
  return stream.served.load(std::memory_order_acquire) == stream.posted.load(std::memory_order_relaxed);
}

class LauncherStream : public File {
 public:
  LauncherStream(size_t index, int open_flags)
      : File(open_flags), stream(shared_block().streams[index]), index_(index) {}

  i64 control(u32 request, u64 address) override {
    return stream.is_terminal ? control_terminal(request, address) : -ENOTTY;
  }
  u32 type() const override { return stream.is_terminal ? S_IFCHR : S_IFIFO; }
  virtual void finish_call() = 0;

 protected:
  bool is_calling() const { return (calling >> index_ & 1) != 0; }
  void call(size_t bytes) {
    stream.length = bytes;
    stream.posted.store(stream.posted + 1, std::memory_order_release);
    calling |= 1 << index_;
    ring_launcher(launch::first_stream_vector + index_);
  }

  launch::Stream& stream;
  Turnstile turnstile;

 private:
  size_t index_;
};

// It reads only when the program asks or polls, so that little is taken from a stream that others share.
class Input final : public LauncherStream {
 public:
  Input() : LauncherStream(0, O_RDONLY) {}

  i64 read(Transfer& transfer) override {
    const Turn turn(turnstile);
    if (transfer.left() == 0) return 0;
    if (!ask(transfer.left())) return -EAGAIN;
    const auto piece = std::span(stream.data).subspan(taken_, std::min(*unread_bytes(), transfer.left()));
    if (!transfer.give(piece)) return -EFAULT;
    taken_ += piece.size();
    has_result_ = *unread_bytes() > 0;
    return std::min<i64>(stream.result, 0);
  }
  u32 events() override { return ask(page_bytes) ? readable : 0; }
  std::optional<u64> unread_bytes() override {
    return has_result_ && stream.result > 0 ? stream.result - taken_ : 0;
  }
  void finish_call() override {
    has_result_ = true;
    taken_ = 0;
    notify(watchers, readable);
  }

 private:
  bool ask(size_t bytes) {
    if (!has_result_ && !is_calling()) call(std::min(bytes, stream.data.size()));
    return has_result_;
  }

  bool has_result_ = false;
  size_t taken_ = 0;
};

// A write always waits for the launcher, so that its errors are true and the two outputs stay in order.
class Output final : public LauncherStream {
 public:
  explicit Output(size_t index) : LauncherStream(index, O_WRONLY) {}

  i64 write(Transfer& transfer) override {
    const Turn turn(turnstile);
    while (transfer.left() > 0) {
      const auto piece = std::span(stream.data).first(std::min(transfer.left(), stream.data.size()));
      if (!transfer.take(piece)) return -EFAULT;
      call(piece.size());
      writer_.wait(Sleep::through_signals);
      transfer.undo(piece.size() - std::max<i64>(stream.result, 0));
      if (stream.result <= 0) return stream.result < 0 ? stream.result : -EIO;
    }
    return 0;
  }
  u32 events() override { return writable; }
  void finish_call() override { writer_.wake_all(); }

 private:
  WaitQueue writer_;
};

std::array<LauncherStream*, launch::stream_count> streams;  // retained for good

}  // namespace

void open_standard_streams() {
  for (size_t index = 0; index < streams.size(); ++index) {
    if (has_launcher()) {
      streams[index] = index == 0 ? static_cast<LauncherStream*>(new Input) : new Output(index);
      streams[index]->retain();
    }
    add_descriptor(has_launcher() ? streams[index] : open_console(), false);
  }
}

bool streams_have_news() {
  for (u32 rest = calling.load(std::memory_order_acquire); rest != 0; rest &= rest - 1) {
    if (is_served(__builtin_ctz(rest))) return true;
  }
  return false;
}

void refresh_streams() {
  for (size_t index = 0; index < streams.size(); ++index) {
    if ((calling >> index & 1) == 0 || !is_served(index)) continue;
    calling &= ~(1 << index);
    streams[index]->finish_call();
  }
}

i64 control_terminal(u32 request, u64 address) {
  if (request != TCGETS) return -ENOTTY;
  termios settings{};
  settings.c_iflag = ICRNL;
  settings.c_oflag = OPOST | ONLCR;
  settings.c_cflag = CS8 | CREAD;
  settings.c_lflag = ICANON | ECHO | ISIG;
  return reply_with(address, settings);
}

}  // namespace farseal::kernel
