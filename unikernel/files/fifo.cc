#include "unikernel/files/fifo.h"

#include <bit>

#include "unikernel/files/descriptors.h"
#include "unikernel/process/credentials.h"

namespace farseal::kernel {

class Fifo::End final : public InodeFile, public Watcher {
 public:
  End(Fifo& fifo, int open_flags)
      : InodeFile(fifo, open_flags, Kind::pipe),
        fifo_(fifo),
        writers_before_(fifo.has_name_ && fifo.writers_ == 0 ? fifo.writers_ever_ : ~u64{0}) {
    fifo.ends_.push_back(*this);
    if (can_read()) ++fifo.readers_, ++fifo.readers_ever_;
    if (can_write()) ++fifo.writers_, ++fifo.writers_ever_;
    fifo.openers_.wake_all();
  }

  ~End() override {
    fifo_.ends_.remove(*this);
    if (can_read() && --fifo_.readers_ == 0) fifo_.tell_ends(writable | POLLERR);
    if (can_write() && --fifo_.writers_ == 0) fifo_.tell_ends(readable | POLLHUP);
    if (!fifo_.ends_.empty()) return;
    fifo_.drop(fifo_.held_bytes_);
    fifo_.most_pages_ = usual_capacity / page_bytes;
  }

  i64 read(Transfer& transfer) override { return transfer.offset ? -ESPIPE : fifo_.read(transfer); }
  i64 write(Transfer& transfer) override {
    return transfer.offset ? -ESPIPE : fifo_.write(transfer, (flags & O_DIRECT) != 0);
  }

  u32 events() override {
    // A reader that is there before its first writer has not been hung up on.
    const bool is_hung_up = fifo_.writers_ == 0 && fifo_.writers_ever_ != writers_before_;
    const u32 for_reader = (fifo_.held_bytes_ > 0 ? readable : 0) | (is_hung_up ? POLLHUP : 0);
    const u32 for_writer = (fifo_.room() > 0 ? writable : 0) | (fifo_.readers_ == 0 ? POLLERR : 0);
    return (can_read() ? for_reader : 0) | (can_write() ? for_writer : 0);
  }
  bool can_be_watched() const override { return true; }
  std::optional<u64> unread_bytes() override { return fifo_.held_bytes_; }

 private:
  void notice(u32 happened) override {
    const u32 own =
        happened & ((can_read() ? readable | POLLHUP : 0) | (can_write() ? writable | POLLERR : 0));
    if (own != 0) notify(watchers, own);
  }

  Fifo& fifo_;
  u64 writers_before_;
};

Fifo::Piece* Fifo::Piece::create(size_t capacity) {
  auto* piece = new Piece;
  if (piece == nullptr || piece->storage.resize(capacity)) return piece;
  delete piece;
  return nullptr;
}

Ref<File> Fifo::open(int flags) { return (flags & O_PATH) != 0 ? Inode::open(flags) : new End(*this, flags); }

i64 Fifo::try_open(int flags, Ref<File>& opened) {
  const int way = flags & O_ACCMODE;
  const bool needs_partner =
      has_name_ && (flags & O_PATH) == 0 && way != O_RDWR && (way == O_RDONLY ? writers_ : readers_) == 0;
  if (way == O_ACCMODE) return -EINVAL;
  if (needs_partner && way == O_WRONLY && (flags & O_NONBLOCK) != 0) return -ENXIO;
  const Ref<File> end = open(flags);
  if (!end) return -ENOMEM;
  // A partner counts even if it has gone again by the time that this thread runs.
  const u64& partners = way == O_RDONLY ? writers_ever_ : readers_ever_;
  for (const u64 before = partners; needs_partner && (flags & O_NONBLOCK) == 0 && partners == before;) {
    if (const i64 error = restartable(openers_.wait(Sleep::until_signal))) return error;
  }
  opened = end;
  return 0;
}

i64 Fifo::set_capacity(u32 bytes) {
  if (bytes > 2 * gib) return -EINVAL;
  const size_t wanted = std::bit_ceil(std::max<size_t>(bytes, page_bytes));
  if (wanted > std::max(capacity(), largest_unprivileged_capacity) && !has_capability(CAP_SYS_RESOURCE))
    return -EPERM;
  const Turn turn(writing);
  if (wanted / page_bytes < held_pages_) return -EBUSY;
  most_pages_ = wanted / page_bytes;
  if (room() > 0) tell_ends(writable);
  return static_cast<i64>(wanted);
}

void Fifo::tell_ends(u32 events) { notify(ends_, events); }

void Fifo::peek(std::span<u8> first_bytes) const {
  for (const Piece* piece = pieces_.front(); !first_bytes.empty(); piece = piece->link.next) {
    const size_t count = std::min(first_bytes.size(), piece->held().size());
    copy_bytes(piece->held().first(count), first_bytes.data());
    first_bytes = first_bytes.subspan(count);
  }
}

void Fifo::drop(size_t bytes) {
  held_bytes_ -= bytes;
  while (bytes > 0) {
    Piece& piece = *pieces_.front();
    const size_t count = std::min(bytes, piece.held().size());
    bytes -= count;
    held_pages_ -= piece.pages();
    piece.start += count;
    if (piece.held().empty()) {
      delete pieces_.pop_front();
    } else {
      held_pages_ += piece.pages();
    }
  }
  if (room() > 0) tell_ends(writable);
}

void Fifo::append(Piece& piece) {
  pieces_.push_back(piece);
  held_bytes_ += piece.held().size();
  held_pages_ += piece.pages();
  tell_ends(readable);
}

i64 Fifo::read(Transfer& transfer) {
  if (transfer.left() == 0) return 0;
  const Turn turn(reading);
  if (const i64 error = check_readable()) return error;
  while (transfer.left() > 0 && !pieces_.empty()) {
    const std::span<const u8> held = pieces_.front()->held();
    const bool is_packet = pieces_.front()->is_packet;
    const size_t count = std::min(held.size(), transfer.left());
    if (!transfer.give(held.first(count))) return -EFAULT;
    drop(is_packet ? held.size() : count);
    if (is_packet) break;
  }
  return 0;
}

// As on Linux, what a write has beyond whole pages joins the last page if it fits there.
i64 Fifo::extend_last_piece(Transfer& transfer) {
  const size_t count = transfer.left() % page_bytes;
  const auto has_room = [&] {
    const Piece* last = pieces_.back();
    return last != nullptr && !last->is_packet &&
           last->end + count <= std::min(last->storage.size(), page_bytes);
  };
  if (count == 0 || !has_room()) return 0;
  // A reader may free that piece while this thread waits for the program's page.
  std::array<u8, page_bytes> passing;
  if (!transfer.take(std::span(passing).first(count))) return -EFAULT;
  if (!has_room()) {
    transfer.undo(count);
    return 0;
  }
  Piece& last = *pieces_.back();
  copy_bytes(std::span(passing).first(count), last.storage.data() + last.end);
  last.end += count;
  held_bytes_ += count;
  tell_ends(readable);
  return 0;
}

i64 Fifo::write(Transfer& transfer, bool as_packets) {
  if (transfer.left() == 0) return 0;
  const Turn turn(writing);
  if (readers_ == 0) return -EPIPE;
  if (const i64 error = transfer.done() == 0 && !as_packets ? extend_last_piece(transfer) : 0) return error;
  while (transfer.left() > 0) {
    if (const i64 error = check_writable()) return error;
    Piece* piece = Piece::create(page_bytes);
    if (piece == nullptr) return -ENOMEM;
    piece->end = std::min(transfer.left(), page_bytes);
    piece->is_packet = as_packets;
    if (!transfer.take(piece->held())) {
      delete piece;
      return -EFAULT;
    }
    append(*piece);
  }
  return 0;
}

i64 open_pipe(u64 address, int flags) {
  if ((flags & ~(O_CLOEXEC | O_NONBLOCK | O_DIRECT)) != 0) return -EINVAL;
  const Ref<Fifo> pipe = new Fifo(0600, false);
  if (!pipe) return -ENOMEM;
  pipe->links = 1;
  const Ref<File> reader = pipe->open(O_RDONLY | (flags & O_NONBLOCK));
  const Ref<File> writer = pipe->open(O_WRONLY | (flags & ~O_CLOEXEC));
  if (!reader || !writer) return -ENOMEM;
  return add_descriptor_pair(reader, writer, (flags & O_CLOEXEC) != 0, address);
}

}  // namespace farseal::kernel
