// The serial port as a terminal: lines with echo and backspace, Ctrl-C, Ctrl-\ and Ctrl-D.
#include "unikernel/files/streams.h"
#include "unikernel/machine/serial.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {
namespace {

constexpr char control_key(char letter) { return static_cast<char>(letter & 0x1f); }
constexpr char end_of_input = control_key('D');

class Console final : public File {
 public:
  Console() : File(O_RDWR) {}

  i64 read(Transfer& transfer) override {
    const Turn turn(reading_);
    if (transfer.left() > 0 && read_ == finished_) return -EAGAIN;
    while (transfer.left() > 0) {
      const u8 character = typed_[read_ % typed_.size()];
      if (character != end_of_input && !transfer.give({&character, 1})) return -EFAULT;
      ++read_;
      if (character == end_of_input || character == '\n') break;
    }
    return 0;
  }

  i64 write(Transfer& transfer) override {
    const Turn turn(writing_);
    std::array<u8, 256> passing;
    while (transfer.left() > 0) {
      const auto piece = std::span(passing).first(std::min(passing.size(), transfer.left()));
      if (!transfer.take(piece)) return -EFAULT;
      write_serial({reinterpret_cast<const char*>(piece.data()), piece.size()});
    }
    return 0;
  }

  u32 events() override { return writable | (read_ != finished_ ? readable : 0); }
  i64 control(u32 request, u64 address) override { return control_terminal(request, address); }
  u32 type() const override { return S_IFCHR; }

  // Input that nobody reads stays in the port, unless one line fills the buffer.
  bool has_room() const { return end_ - read_ + 1 < typed_.size() || read_ == finished_; }

  void receive(char character) {
    const bool follows_return = std::exchange(last_, character) == '\r';
    if (character == control_key('C') || character == control_key('\\')) {
      end_ = finished_;
      send_from_outside(character == control_key('C') ? SIGINT : SIGQUIT);
    } else if (character == '\b' || character == '\x7f') {
      if (end_ == finished_) return;
      --end_;
      write_serial("\b \b");
    } else if (character != '\n' || !follows_return) {
      append(character == '\r' ? '\n' : character);
    }
  }

 private:
  void append(char character) {
    const bool ends_line = character == '\n' || character == end_of_input;
    if (!ends_line && end_ - read_ + 1 >= typed_.size()) return;
    typed_[end_++ % typed_.size()] = character;
    if (character != end_of_input) write_serial({&character, 1});
    if (!ends_line) return;
    finished_ = end_;
    notify(watchers, readable);
  }

  Turnstile reading_;
  Turnstile writing_;
  std::array<u8, 4096> typed_{};
  u64 read_ = 0;
  u64 finished_ = 0;  // the end of the last whole line
  u64 end_ = 0;
  char last_ = 0;
};

Console* console;  // retained for good

}  // namespace

Ref<File> open_console() {
  if (console == nullptr) (console = new Console)->retain();
  return console;
}

void poll_console() {
  while (console != nullptr && console->has_room()) {
    const std::optional<char> character = read_serial();
    if (!character) return;
    console->receive(*character);
  }
}

}  // namespace farseal::kernel
