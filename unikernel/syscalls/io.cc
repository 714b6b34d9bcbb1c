// Moving bytes through a descriptor.
#include <sys/socket.h>

#include <climits>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/fifo.h"
#include "unikernel/files/listing.h"
#include "unikernel/memory/page_table.h"
#include "unikernel/shares/host_inode.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

enum class Way : u8 { in, out };

bool has_positions(const File& file) { return file.inode() != nullptr && file.kind != File::Kind::pipe; }
bool allows(const File& file, Way way) { return way == Way::in ? file.can_read() : file.can_write(); }
bool is_programs(u64 address, u64 bytes) { return fits_within(address, bytes, program_end); }

// The refusals that come before any look at the buffer.
i64 check_file(const Ref<File>& file, Way way, std::optional<i64> offset) {
  if (offset && *offset < 0) return -EINVAL;
  if (file && offset && !has_positions(*file)) return -ESPIPE;
  return file && allows(*file, way) ? 0 : -EBADF;
}

i64 move(File& file, Way way, Transfer& transfer, std::optional<i64> offset) {
  if (offset && !fits_within(*offset, transfer.left(), LLONG_MAX)) return -EINVAL;
  transfer.offset = offset;
  return way == Way::in ? read_file(file, transfer) : write_file(file, transfer);
}

i64 move_one(const Syscall& call, Way way, std::optional<i64> offset = {}) {
  const Ref<File> file = find_usable_file(call.integer(0));
  if (const i64 error = check_file(file, way, offset)) return error;
  Transfer transfer(call[1], call[2]);
  return is_programs(call[1], call[2]) ? move(*file, way, transfer, offset) : -EFAULT;
}

i64 move_pieces(const Syscall& call, Way way, std::optional<i64> offset = {}, int flags = 0) {
  const Ref<File> file = find_usable_file(call.integer(0));
  if (const i64 error = check_file(file, way, offset)) return error;
  Buffer pieces;
  if (const i64 error = read_pieces(call[1], call[2], pieces)) return error;
  Transfer transfer(pieces.as<const iovec>());
  if (transfer.left() == 0) return 0;
  // Any access to a file may have to wait for a page.
  const int known =
      RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND | (file->kind != File::Kind::regular ? RWF_NOWAIT : 0);
  if ((flags & ~known) != 0) return -EOPNOTSUPP;
  transfer.file_flags = flags;
  transfer.flags = (flags & RWF_NOWAIT) != 0 ? MSG_DONTWAIT : 0;
  return move(*file, way, transfer, offset);
}

i64 move_with_flags(const Syscall& call, Way way) {
  const auto offset = static_cast<i64>(call[3]);
  return move_pieces(call, way, offset != -1 ? std::optional(offset) : std::nullopt, call.integer(5));
}

// One end of a copy. With an address, the program keeps the offset there.
struct End {
  End(int descriptor, u64 offset_address) : file(find_usable_file(descriptor)), address(offset_address) {}

  bool load() { return address == 0 || (offset = read_program<i64>(address)).has_value(); }
  bool store() const { return address == 0 || write_program(address, *offset); }
  i64 position() const { return offset ? *offset : file->seek(0, SEEK_CUR); }

  Ref<File> file;
  u64 address;
  std::optional<i64> offset;
};

i64 copy_block(End& source, End& target, std::span<u8> passing) {
  Transfer reading(passing);
  const i64 count = move(*source.file, Way::in, reading, source.position());
  if (count <= 0) return count;
  Transfer writing(passing.first(count));
  const i64 written = move(*target.file, Way::out, writing, target.offset);
  if (written <= 0) return written;
  if (source.offset) *source.offset += written;
  if (!source.offset) source.file->seek(written, SEEK_CUR);
  if (target.offset) *target.offset += written;
  return written;
}

i64 copy(End& source, End& target, u64 bytes) {
  // As on Linux, a pipe gets what it has room for, so that one thread can fill it and then drain it.
  if (const Fifo* pipe = bytes > 0 ? fifo_of(*target.file) : nullptr) {
    for (Blocking blocking(*target.file, true); pipe->check_writable() == -EAGAIN;) {
      if (const i64 error = blocking.wait()) return error;
    }
    bytes = std::min(bytes, std::max<u64>(pipe->room(), 1));
  }
  const Buffer passing(std::min(bytes, 64 * kib));
  if (passing.failed()) return -ENOMEM;

  bytes = std::min<u64>(bytes, INT_MAX);
  u64 done = 0;
  for (bool is_whole = true; is_whole && done < bytes;) {
    const size_t wanted = std::min(bytes - done, passing.size());
    const i64 count = copy_block(source, target, passing.bytes().first(wanted));
    if (count < 0 && done == 0) return count;
    done += std::max<i64>(count, 0);
    is_whole = std::cmp_equal(count, wanted);
  }
  return source.store() && target.store() ? static_cast<i64>(done) : -EFAULT;
}

i64 send_file(End source, End target, u64 bytes) {
  if (!source.load()) return -EFAULT;
  if (const i64 error = check_file(source.file, Way::in, source.offset)) return error;
  if (static_cast<i64>(bytes) < 0) return -EINVAL;
  if (!target.file || !target.file->can_write()) return -EBADF;
  const bool appends = (target.file->flags & O_APPEND) != 0 && target.file->kind != File::Kind::pipe;
  if (!has_positions(*source.file) || source.file->kind == File::Kind::folder || appends) return -EINVAL;
  return copy(source, target, bytes);
}

// The target may not be part of the range that is copied.
i64 check_apart(const End& source, const End& target, u64 bytes) {
  Inode& inode = *source.file->inode();
  if (&inode != target.file->inode()) return 0;
  if (const i64 error = inode.host != nullptr ? inode.host->refresh() : 0) return error;
  const u64 from = source.position();
  const u64 to = target.position();
  bytes = std::min(bytes, inode.size() - std::min(from, inode.size()));
  return to + bytes > from && to < from + bytes ? -EINVAL : 0;
}

i64 copy_range(End source, End target, u64 bytes, int flags) {
  if (!source.file || !target.file) return -EBADF;
  if (!source.load() || !target.load()) return -EFAULT;
  if (flags != 0) return -EINVAL;
  if (source.file->kind == File::Kind::folder || target.file->kind == File::Kind::folder) return -EISDIR;
  if (source.file->kind != File::Kind::regular || target.file->kind != File::Kind::regular) return -EINVAL;
  if (!source.file->can_read() || !target.file->can_write() || (target.file->flags & O_APPEND) != 0)
    return -EBADF;
  for (const i64 position : {source.position(), target.position()}) {
    if (position + bytes < static_cast<u64>(position)) return -EOVERFLOW;
    if (position < 0) return -EINVAL;
  }
  const i64 error = check_apart(source, target, bytes);
  return error != 0 ? error : copy(source, target, bytes);
}

i64 seek(const Ref<File>& file, i64 offset, u32 whence) {
  if (!file) return -EBADF;
  return whence <= SEEK_HOLE ? file->seek(offset, static_cast<int>(whence)) : -EINVAL;
}

i64 list(const Syscall& call, Listing::Form form) {
  const Ref<File> file = find_usable_file(call.integer(0));
  if (!file) return -EBADF;
  Listing listing(call[1], call.integer(2), form);
  const i64 error = file->list(listing);
  if (error != -ENOENT && error != -ENOTDIR) note_event(file->opened_as, IN_ACCESS);
  return listing.is_empty() ? error : static_cast<i64>(listing.size());
}

}  // namespace

i64 read_pieces(u64 address, u64 count, Buffer& pieces) {
  if (count > IOV_MAX) return -EINVAL;
  if (!pieces.resize(count * sizeof(iovec))) return -ENOMEM;
  if (!copy_from_program(pieces.data(), address, pieces.size())) return -EFAULT;
  const auto is_too_long = [](iovec piece) { return piece.iov_len > SSIZE_MAX; };
  const auto is_allowed = [](iovec piece) {
    return is_programs(reinterpret_cast<u64>(piece.iov_base), std::min<u64>(piece.iov_len, INT_MAX));
  };
  if (std::ranges::any_of(pieces.as<iovec>(), is_too_long)) return -EINVAL;
  return std::ranges::all_of(pieces.as<iovec>(), is_allowed) ? 0 : -EFAULT;
}

Outcome io_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_read:
      return move_one(call, Way::in);
    case __NR_write:
      return move_one(call, Way::out);
    case __NR_pread64:
      return move_one(call, Way::in, call[3]);
    case __NR_pwrite64:
      return move_one(call, Way::out, call[3]);
    case __NR_readv:
      return move_pieces(call, Way::in);
    case __NR_writev:
      return move_pieces(call, Way::out);
    case __NR_preadv:
      return move_pieces(call, Way::in, call[3]);
    case __NR_pwritev:
      return move_pieces(call, Way::out, call[3]);
    case __NR_preadv2:
      return move_with_flags(call, Way::in);
    case __NR_pwritev2:
      return move_with_flags(call, Way::out);
    case __NR_sendfile:
      return send_file({call.integer(1), call[2]}, {call.integer(0), 0}, call[3]);
    case __NR_copy_file_range:
      return copy_range({call.integer(0), call[1]}, {call.integer(2), call[3]}, call[4], call.integer(5));
    case __NR_lseek:
      return seek(find_usable_file(call.integer(0)), static_cast<i64>(call[1]), call.integer(2));
    case __NR_getdents:
      return list(call, Listing::Form::getdents);
    case __NR_getdents64:
      return list(call, Listing::Form::getdents64);
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
