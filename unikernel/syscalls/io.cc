// Moving bytes through a descriptor.
#include <climits>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/folder.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

enum class Way : u8 { in, out };

i64 move(File& file, Way way, Transfer& transfer, std::optional<i64> offset) {
  if (offset && *offset < 0) return -EINVAL;
  if (offset && file.inode() == nullptr) return -ESPIPE;
  transfer.offset = offset;
  return way == Way::in ? read_file(file, transfer) : write_file(file, transfer);
}

i64 move_one(const Syscall& call, Way way, std::optional<i64> offset = {}) {
  const Ref<File> file = find_file(call.integer(0));
  Transfer transfer(call[1], call[2]);
  return file ? move(*file, way, transfer, offset) : -EBADF;
}

i64 move_pieces(const Syscall& call, Way way, std::optional<i64> offset = {}) {
  const Ref<File> file = find_file(call.integer(0));
  Buffer pieces;
  if (const i64 error = file ? read_pieces(call[1], call[2], pieces) : -EBADF) return error;
  Transfer transfer(pieces.as<const iovec>());
  return move(*file, way, transfer, offset);
}

i64 move_with_flags(const Syscall& call, Way way) {
  const auto offset = static_cast<i64>(call[3]);
  if (call.integer(5) != 0) return -EOPNOTSUPP;
  return move_pieces(call, way, offset != -1 ? std::optional(offset) : std::nullopt);
}

// One end of a copy. With an address, the program keeps the offset there.
struct End {
  End(int descriptor, u64 offset_address) : file(find_file(descriptor)), address(offset_address) {}

  bool load() { return address == 0 || (offset = read_program<i64>(address)).has_value(); }
  bool store() const { return address == 0 || write_program(address, *offset); }
  bool is_regular() const { return file->kind == File::Kind::regular; }

  Ref<File> file;
  u64 address;
  std::optional<i64> offset;
};

i64 copy_block(End& source, End& target, std::span<u8> passing) {
  Transfer reading(passing);
  const i64 count =
      move(*source.file, Way::in, reading, source.offset ? *source.offset : source.file->seek(0, SEEK_CUR));
  if (count <= 0) return count;
  Transfer writing(passing.first(count));
  const i64 written = move(*target.file, Way::out, writing, target.offset);
  if (written <= 0) return written;
  if (source.offset) *source.offset += written;
  if (!source.offset) source.file->seek(written, SEEK_CUR);
  if (target.offset) *target.offset += written;
  return written;
}

i64 copy(End source, End target, u64 bytes, bool both_regular) {
  if (!source.file || !target.file || !source.file->can_read() || !target.file->can_write()) return -EBADF;
  if (!source.is_regular() || (both_regular && !target.is_regular())) return -EINVAL;
  if ((target.file->flags & O_APPEND) != 0) return both_regular ? -EBADF : -EINVAL;
  if (!source.load() || !target.load()) return -EFAULT;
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

}  // namespace

i64 read_pieces(u64 address, u64 count, Buffer& pieces) {
  if (count > IOV_MAX) return -EINVAL;
  if (!pieces.resize(count * sizeof(iovec))) return -ENOMEM;
  if (!copy_from_program(pieces.data(), address, pieces.size())) return -EFAULT;
  return std::ranges::any_of(pieces.as<iovec>(), [](iovec piece) { return piece.iov_len > SSIZE_MAX; })
             ? -EINVAL
             : 0;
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
      return copy({call.integer(1), call[2]}, {call.integer(0), 0}, call[3], false);
    case __NR_copy_file_range:
      return call.integer(5) == 0
                 ? copy({call.integer(0), call[1]}, {call.integer(2), call[3]}, call[4], true)
                 : -EINVAL;
    case __NR_lseek: {
      const Ref<File> file = find_file(call.integer(0));
      return file ? file->seek(static_cast<i64>(call[1]), call.integer(2)) : -EBADF;
    }
    case __NR_getdents64: {
      const Ref<File> file = find_file(call.integer(0));
      Transfer transfer(call[1], static_cast<u32>(call[2]));
      return file ? list_folder(*file, transfer) : -EBADF;
    }
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
