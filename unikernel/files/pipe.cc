#include "unikernel/files/pipe.h"

#include <sys/socket.h>

#include <climits>

#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

// Goes before each datagram. They are padded to its size, so it never wraps around.
using Length = u32;

}  // namespace

void Pipe::close_reader() {
  reader_ = nullptr;
  if (has_writer()) notify(writer_->watchers, writable | POLLERR);
}

void Pipe::close_writer() {
  writer_ = nullptr;
  if (has_reader()) notify(reader_->watchers, readable | POLLHUP | POLLRDHUP);
}

bool Pipe::has_room() const { return capacity - held() >= PIPE_BUF; }

size_t Pipe::unread_bytes() const {
  return keeps_boundaries_ && !is_empty() ? load<Length>(ring_.data() + read_ % capacity) : held();
}

template <typename Visit>
bool Pipe::for_each_piece(u64 start, size_t bytes, Visit visit) const {
  const size_t first = std::min(bytes, capacity - start % capacity);
  return visit(ring_.bytes().subspan(start % capacity, first)) && visit(ring_.bytes().first(bytes - first));
}

i64 Pipe::read(Transfer& transfer) {
  const Turn turn(reading_);
  if (transfer.left() == 0 && !keeps_boundaries_) return 0;
  if (is_empty()) return has_writer() && has_reader() ? -EAGAIN : 0;
  const size_t bytes = keeps_boundaries_ ? unread_bytes() : std::min(held(), transfer.left());
  const size_t before = transfer.done();
  if (!for_each_piece(read_ + (keeps_boundaries_ ? sizeof(Length) : 0), bytes, [&](std::span<u8> piece) {
        return keeps_boundaries_ ? transfer.give_datagram(piece) : transfer.give(piece);
      })) {
    transfer.undo(transfer.done() - before);
    return -EFAULT;
  }
  if ((transfer.flags & MSG_PEEK) != 0) return 0;
  read_ += keeps_boundaries_ ? sizeof(Length) + round_up(bytes, sizeof(Length)) : bytes;
  if (has_writer()) notify(writer_->watchers, writable);
  return 0;
}

i64 Pipe::write(Transfer& transfer) {
  const Turn turn(writing_);
  const size_t header = keeps_boundaries_ ? sizeof(Length) : 0;
  if (keeps_boundaries_ && header + transfer.left() > capacity) return -EMSGSIZE;
  if (!ring_.resize(capacity)) return -ENOMEM;
  const bool is_atomic = keeps_boundaries_ || transfer.done() + transfer.left() <= PIPE_BUF;
  do {
    if (!has_reader() || !has_writer()) return -EPIPE;
    if (capacity - held() < (is_atomic ? header + transfer.left() : 1)) return -EAGAIN;
    Length bytes = std::min(transfer.left(), capacity - held());
    const size_t before = transfer.done();
    if (!for_each_piece(written_ + header, bytes,
                        [&](std::span<u8> piece) { return transfer.take(piece); })) {
      transfer.undo(transfer.done() - before);
      return -EFAULT;
    }
    std::copy_n(bytes_of(bytes).begin(), header, ring_.data() + written_ % capacity);
    written_ += keeps_boundaries_ ? header + round_up(bytes, sizeof(Length)) : bytes;
    if (has_reader()) notify(reader_->watchers, readable);
  } while (transfer.left() > 0);
  return 0;
}

}  // namespace farseal::kernel
