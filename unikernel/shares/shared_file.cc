#include "unikernel/shares/shared_file.h"
#include "unikernel/process/limits.h"

namespace farseal::kernel {
namespace {

using Pace = HostCall::Pace;

constexpr u64 largest_offset = (u64{1} << 63) - 1;

class OpenSharedFile final : public InodeFile {
 public:
  OpenSharedFile(SharedFile& file, const Ref<HostHandle>& handle, int open_flags)
      : InodeFile(file, open_flags, Kind::regular), file_(file), cache_(*file.host->cache), handle_(handle) {}

  HostHandle* host_handle() const override { return handle_.get(); }

  i64 read(Transfer& transfer) override {
    if (transfer.offset) return read_at(*transfer.offset, transfer);
    const Turn turn(moving_);
    return read_at(position_, transfer);
  }

  i64 write(Transfer& transfer) override {
    if (transfer.offset) return write_at(*transfer.offset, transfer);
    const Turn turn(moving_);
    return write_at(position_, transfer);
  }

  i64 seek(i64 offset, int whence) override {
    const Turn turn(moving_);
    if (whence != SEEK_END && whence != SEEK_DATA && whence != SEEK_HOLE)
      return seek_in(position_, 0, offset, whence);
    if (whence == SEEK_END) {
      const i64 error = file_.host->refresh();
      return error != 0 ? error : seek_in(position_, file_.size(), offset, whence);
    }
    if (const i64 error = offset < 0 ? -ENXIO : cache_.write_back()) return error;
    HostCall call;
    call->offset = offset;
    call->flags = whence;
    const i64 found = call.make(ShareOperation::seek, *handle_);
    if (found >= 0) position_ = found;
    return found;
  }

  std::optional<u64> unread_bytes() override {
    file_.host->refresh();
    return file_.size() - std::min(position_, file_.size());
  }

 private:
  i64 read_at(u64& offset, Transfer& transfer) {
    if (transfer.left() == 0) return 0;
    if (const i64 error = cache_.write_back(offset, offset + transfer.left())) return error;
    HostCall call(Pace::lingering);
    while (transfer.left() > 0) {
      const size_t wanted = std::min(transfer.left(), call.data().size());
      call->offset = offset;
      call->length = wanted;
      const i64 count = call.make(ShareOperation::read, *handle_);
      if (count < 0) return count;
      // A page at a time, so that what came before a bad address counts.
      for (auto rest = call.data().first(count); !rest.empty();) {
        const size_t piece = std::min(rest.size(), page_bytes);
        if (!transfer.give(rest.first(piece))) return -EFAULT;
        rest = rest.subspan(piece);
        offset += piece;
      }
      if (std::cmp_less(count, wanted)) break;
    }
    return 0;
  }

  i64 write_at(u64& offset, Transfer& transfer) {
    const Turn writing(file_.writing);
    HostCall call(Pace::lingering);
    call->flags = transfer.file_flags | ((flags & O_APPEND) != 0 ? RWF_APPEND : 0) |
                  ((flags & O_SYNC) == O_SYNC ? RWF_SYNC : 0) | ((flags & O_DSYNC) != 0 ? RWF_DSYNC : 0);
    const i64 allowed =
        bytes_within_file_limit((call->flags & RWF_APPEND) != 0 ? file_.size() : offset, transfer.left());
    if (allowed < 0) return allowed;
    const size_t excess = transfer.left() - allowed;
    while (transfer.left() > excess) {
      size_t taken = 0;
      for (size_t piece = 0;
           (piece = std::min({transfer.left() - excess, call.data().size() - taken, page_bytes})) > 0;
           taken += piece) {
        if (!transfer.take(call.data().subspan(taken, piece))) break;
      }
      const i64 count = taken > 0 ? write_piece(call, offset, taken) : -EFAULT;
      transfer.undo(taken - std::max<i64>(count, 0));
      if (count <= 0) return count < 0 ? count : -EIO;
      offset = call.reply().offset;
    }
    return 0;
  }

  i64 write_piece(HostCall& call, u64 offset, size_t bytes) {
    const Turn turn(cache_.using_pages);
    const u64 start = (call->flags & RWF_APPEND) != 0 ? largest_offset : offset;
    if (const i64 error = cache_.drop(start, start + bytes)) return error;
    call->offset = offset;
    call->length = bytes;
    return call.make(ShareOperation::write, *handle_);
  }

  SharedFile& file_;
  CachedPages& cache_;
  Ref<HostHandle> handle_;
  Turnstile moving_;
  u64 position_ = 0;
};

}  // namespace

SharedFile::SharedFile(const HostFacts& facts) : RegularFile(0, {}), host_(*this, facts) {
  host_.cache = &cache_;
  pages.take_from(cache_);
  cache_.note_size(facts.status.st_size);
}

i64 SharedFile::try_open(int flags, Ref<File>& file) {
  Ref<HostHandle> opened;
  if (const i64 error = (flags & O_PATH) == 0 ? host_.open(flags, opened) : 0) return error;
  file = opened ? open_as(opened, flags) : new InodeFile(*this, flags);
  return file ? 0 : -ENOMEM;
}

Ref<File> SharedFile::open_as(const Ref<HostHandle>& opened, int flags) {
  return new OpenSharedFile(*this, opened, flags);
}

i64 SharedFile::resize(u64 bytes, const File* through) {
  const Turn turn(writing);
  if (const i64 error = check_new_size(bytes)) return error;
  HostCall call(Pace::lingering);
  const Turn using_pages(cache_.using_pages);
  if (const i64 error = cache_.drop(bytes, CachedPages::endless)) return error;
  call->length = bytes;
  const i64 error =
      call.make(ShareOperation::resize, through != nullptr ? *through->host_handle() : *host_.handle);
  if (error == 0 && pages.is_mapped()) pages.discard_from(round_up(bytes, page_bytes));
  return error;
}

i64 SharedFile::allocate(const File& through, int how, u64 offset, u64 bytes) {
  const bool moves_the_rest = (how & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE)) != 0;
  const Turn turn(writing);
  if (const i64 error =
          (how & FALLOC_FL_KEEP_SIZE) == 0 ? check_new_size(std::max(offset + bytes, size())) : 0)
    return error;
  HostCall call(Pace::lingering);
  const Turn using_pages(cache_.using_pages);
  if (const i64 error = cache_.drop(offset, moves_the_rest ? CachedPages::endless : offset + bytes))
    return error;
  call->mode = how;
  call->offset = offset;
  call->length = bytes;
  return call.make(ShareOperation::allocate, *through.host_handle());
}

}  // namespace farseal::kernel
