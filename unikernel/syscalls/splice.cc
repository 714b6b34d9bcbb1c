// Moving bytes into and out of pipes. They are copied, so a pipe never refers to a file's page or the
// program's.
#include <sys/socket.h>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/fifo.h"
#include "unikernel/net/socket.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/support/views.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

constexpr u32 known_flags = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
constexpr size_t largest_step = 64 * kib;

struct Side {
  Side(int descriptor, u64 address) : file(find_usable_file(descriptor)), offset_address(address) {}

  Fifo* pipe() const { return fifo_of(*file); }

  i64 load_offset() {
    if (offset_address == 0) return 0;
    offset = read_program<u64>(offset_address);
    if (!offset) return -EFAULT;
    return file->inode() == nullptr || static_cast<i64>(*offset) < 0 ? -EINVAL : 0;
  }
  bool store_offset() const { return !offset || write_program(offset_address, *offset); }

  // One try, which waits for nothing but pages.
  i64 move(std::span<u8> bytes, i64 (*call)(File&, Transfer&)) {
    Transfer transfer(bytes);
    transfer.flags = MSG_DONTWAIT;
    transfer.offset = offset;
    const i64 count = call(*file, transfer);
    if (offset && count > 0) *offset += count;
    return count;
  }

  Ref<File> file;
  u64 offset_address;
  std::optional<u64> offset;
};

// A count or -errno. With -EAGAIN, it says which side holds things up.
struct Step {
  i64 result;
  bool is_for_target = false;
};

Step refused_by_pipe(i64 error) {
  if (error == -EPIPE) send_signal(&current_thread(), signal_info(SIGPIPE, SI_USER));
  return {error, true};
}

// The memory is there before the source is read, so no byte can be lost.
template <typename Fill>
i64 fill_pipe(Fifo& pipe, size_t bytes, Fill fill) {
  Fifo::Piece* piece = Fifo::Piece::create(std::min({bytes, pipe.room(), largest_step}));
  if (piece == nullptr) return -ENOMEM;
  const i64 count = fill(piece->storage.bytes());
  if (count <= 0) {
    delete piece;
    return count;
  }
  piece->end = count;
  if (piece->end <= piece->storage.size() / 2) {
    Buffer smaller(prefix_of(piece->storage.text(), piece->end));
    if (!smaller.failed()) piece->storage = std::move(smaller);
  }
  pipe.append(*piece);
  return count;
}

Step into_pipe(Side& source, Fifo& pipe, size_t bytes) {
  const Turn turn(pipe.writing);
  if (const i64 error = pipe.check_writable()) return refused_by_pipe(error);
  return {fill_pipe(pipe, bytes, [&](std::span<u8> room) { return source.move(room, read_file); })};
}

// The pipe gives up only what the target has taken.
Step out_of_pipe(Fifo& pipe, Side& target, size_t bytes) {
  const Turn turn(pipe.reading);
  if (pipe.held_bytes() == 0) return {pipe.check_readable()};
  const Buffer passing(std::min({bytes, pipe.held_bytes(), largest_step}));
  if (passing.failed()) return {-ENOMEM};
  pipe.peek(passing.bytes());
  const i64 count = target.move(passing.bytes(), write_file);
  if (count > 0) pipe.drop(count);
  return {count, true};
}

Step between_pipes(Fifo& source, Fifo& target, size_t bytes, bool consumes) {
  const Turn reading(source.reading);
  const Turn writing(target.writing);
  if (const i64 error = source.check_readable()) return {error};
  if (const i64 error = target.check_writable()) return refused_by_pipe(error);
  if (source.held_bytes() == 0) return {0};
  return {fill_pipe(target, std::min(bytes, source.held_bytes()), [&](std::span<u8> room) {
    source.peek(room);
    if (consumes) source.drop(room.size());
    return static_cast<i64>(room.size());
  })};
}

// Takes steps until one moves something. SPLICE_F_NONBLOCK speaks for the pipes and, as on Linux, for a Unix
// socket that is read.
template <typename TakeStep>
i64 persist(const Side& source, const Side& target, u32 flags, TakeStep take_step) {
  const auto is_impatient = [](const Side& side) {
    return side.pipe() != nullptr && (side.file->flags & O_NONBLOCK) != 0;
  };
  const bool pipes_wait = (flags & SPLICE_F_NONBLOCK) == 0 && !is_impatient(source) && !is_impatient(target);
  const bool is_local_socket =
      source.file->kind == File::Kind::socket && static_cast<Socket&>(*source.file).domain == AF_UNIX;
  const int patience = pipes_wait ? 0 : MSG_DONTWAIT;
  Blocking for_source(*source.file, false, source.pipe() != nullptr || is_local_socket ? patience : 0);
  Blocking for_target(*target.file, true, target.pipe() != nullptr ? patience : 0);
  for (;;) {
    const Step step = take_step();
    if (step.result != -EAGAIN) return step.result;
    if (const i64 error = (step.is_for_target ? for_target : for_source).wait()) return error;
  }
}

// Of the files without an inode, those without a type (eventfd and its kin) have no stream of bytes.
bool is_stream_of_bytes(const File& file) {
  return file.inode() != nullptr ? file.kind != File::Kind::folder : file.type() != 0;
}

i64 splice(Side source, Side target, u64 bytes, u32 flags) {
  if (bytes == 0) return 0;
  if ((flags & ~known_flags) != 0) return -EINVAL;
  if (!source.file || !target.file) return -EBADF;
  for (const Side* side : {&source, &target}) {
    if (side->pipe() != nullptr && side->offset_address != 0) return -ESPIPE;
  }
  for (Side* side : {&target, &source}) {
    if (const i64 error = side->load_offset()) return error;
  }
  if (!source.file->can_read() || !target.file->can_write()) return -EBADF;
  Fifo* from = source.pipe();
  Fifo* to = target.pipe();
  if (from == to || !is_stream_of_bytes(*source.file) || !is_stream_of_bytes(*target.file) ||
      (to == nullptr && (target.file->flags & O_APPEND) != 0) || static_cast<i64>(bytes) < 0)
    return -EINVAL;

  const i64 count = persist(source, target, flags, [&] {
    return from == nullptr ? into_pipe(source, *to, bytes)
           : to == nullptr ? out_of_pipe(*from, target, bytes)
                           : between_pipes(*from, *to, bytes, true);
  });
  return count <= 0 || (source.store_offset() && target.store_offset()) ? count : -EFAULT;
}

i64 tee(const Side& source, const Side& target, u64 bytes, u32 flags) {
  if ((flags & ~known_flags) != 0) return -EINVAL;
  if (bytes == 0) return 0;
  if (!source.file || !target.file || !source.file->can_read() || !target.file->can_write()) return -EBADF;
  Fifo* from = source.pipe();
  Fifo* to = target.pipe();
  if (from == nullptr || to == nullptr || from == to) return -EINVAL;
  return persist(source, target, flags, [&] { return between_pipes(*from, *to, bytes, false); });
}

// Unlike write(), it returns as soon as it has moved something, and pays no heed to O_NONBLOCK.
i64 splice_memory(const Side& side, u64 address, u64 count, u32 flags) {
  if ((flags & ~known_flags) != 0) return -EINVAL;
  if (!side.file) return -EBADF;
  Buffer pieces;
  if (const i64 error = read_pieces(address, count, pieces)) return error;
  Transfer transfer(pieces.as<const iovec>());
  if (transfer.left() == 0) return 0;
  if (side.pipe() == nullptr) return -EBADF;
  const bool writes = side.file->can_write();
  transfer.flags = MSG_DONTWAIT;
  for (;;) {
    const i64 result = writes ? write_file(*side.file, transfer) : read_file(*side.file, transfer);
    if (result != -EAGAIN || (flags & SPLICE_F_NONBLOCK) != 0) return result;
    const Watch watch(*side.file, writes ? writable : readable);
    if (const i64 error = restartable(sleep_until(never))) return error;
  }
}

}  // namespace

Outcome splice_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_splice:
      return splice({call.integer(0), call[1]}, {call.integer(2), call[3]}, call[4], call.integer(5));
    case __NR_tee:
      return tee({call.integer(0), 0}, {call.integer(1), 0}, call[2], call.integer(3));
    case __NR_vmsplice:
      return splice_memory({call.integer(0), 0}, call[1], call[2], call.integer(3));
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
