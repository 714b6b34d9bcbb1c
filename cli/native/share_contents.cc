#include "cli/native/share_contents.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>

#include "cli/native/changed_bytes.h"

namespace farseal::cli {

i64 CallOnHandle::on_contents() {
  using Operation = launch::ShareOperation;
  if (request_.operation == Operation::resize) return resize();
  require(subject_->is_open, EBADF);
  const int file = subject_->get();
  switch (request_.operation) {
    case Operation::list:
      or_refuse(lseek(file, offset(), SEEK_SET));
      return or_refuse(getdents64(file, data_.data(), length()));
    case Operation::read:
      return read();
    case Operation::write:
      return write();
    case Operation::write_back:
      return write_back();
    case Operation::allocate:
      prepare_to_write();
      return or_refuse(
          fallocate(file, static_cast<int>(request_.mode), offset(), static_cast<off_t>(request_.length)));
    case Operation::seek:
      return or_refuse(lseek(file, offset(), request_.flags));
    case Operation::sync:
      return or_refuse(request_.flags == O_DSYNC ? fdatasync(file) : fsync(file));
    case Operation::lock_file:
      return or_refuse(flock(file, request_.flags | LOCK_NB));
    case Operation::lock_range:
      return control_range(F_OFD_SETLK);
    case Operation::test_range:
      return control_range(F_OFD_GETLK);
    default:
      throw Refusal{EINVAL};
  }
}

off_t CallOnHandle::offset() const {
  require(request_.offset <= LLONG_MAX, EINVAL);
  return static_cast<off_t>(request_.offset);
}

// Linux takes the set-id bits off a file that is written, but not for root.
void CallOnHandle::prepare_to_write() const {
  constexpr u32 set_id_bits = S_ISUID | S_ISGID;
  require(is(S_IFREG), EINVAL);
  if (geteuid() != 0) return;
  if (const u32 mode = subject_->status().st_mode; (mode & set_id_bits) != 0)
    or_refuse(chmod(subject_->path().c_str(), mode & 07777 & ~set_id_bits));
}

i64 CallOnHandle::resize() const {
  prepare_to_write();
  const auto bytes = static_cast<off_t>(request_.length);
  return or_refuse(subject_->is_open ? ftruncate(subject_->get(), bytes)
                                     : truncate(subject_->path().c_str(), bytes));
}

// The guest takes a short count for the end of the file.
i64 CallOnHandle::read() const {
  size_t done = 0;
  for (ssize_t count = 1; count > 0 && done < length(); done += count)
    count = or_refuse(
        pread(subject_->get(), &data_[done], length() - done, static_cast<off_t>(request_.offset + done)));
  return static_cast<i64>(done);
}

i64 CallOnHandle::write() {
  prepare_to_write();
  const int flags = request_.flags & (RWF_APPEND | RWF_SYNC | RWF_DSYNC);
  const bool appends = (flags & RWF_APPEND) != 0;
  const iovec piece{data_.data(), length()};
  const i64 count = or_refuse(pwritev2(subject_->get(), &piece, 1, appends ? -1 : offset(), flags));
  reply_.offset = appends ? or_refuse(lseek(subject_->get(), 0, SEEK_CUR)) : request_.offset + count;
  return count;
}

// A store through a mapping never makes a file longer.
i64 CallOnHandle::write_back() const {
  prepare_to_write();
  const i64 size = subject_->status().st_size;
  off_t place = offset();
  for (std::span<const u8> rest = data_.first(length()); rest.size() >= 2 * page_bytes && place < size;
       rest = rest.subspan(2 * page_bytes)) {
    const size_t bytes = std::min<u64>(page_bytes, size - place);
    write_changed_bytes(subject_->get(), place, rest.first(bytes), rest.subspan(page_bytes, bytes));
    place += static_cast<off_t>(bytes);
  }
  return 0;
}

i64 CallOnHandle::control_range(int command) const {
  struct flock lock {
    static_cast<short>(request_.flags), SEEK_SET, offset(), static_cast<off_t>(request_.length), 0
  };
  or_refuse(fcntl(subject_->get(), command, &lock));
  return put(lock);
}

}  // namespace farseal::cli
