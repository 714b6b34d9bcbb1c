#include "unikernel/files/regular_file.h"

#include "unikernel/files/paths.h"
#include "unikernel/process/limits.h"

namespace farseal::kernel {
namespace {

// Bytes pass through a page on the stack, since the file's page and the program's may never be local
// together.
class OpenFile final : public InodeFile {
 public:
  OpenFile(RegularFile& file, int open_flags) : InodeFile(file, open_flags, Kind::regular), file_(file) {}

  i64 read(Transfer& transfer) override {
    if (transfer.offset) return read_at(*transfer.offset, transfer);
    const Turn turn(moving_);
    return read_at(position_, transfer);
  }

  i64 write(Transfer& transfer) override {
    if (transfer.left() == 0) return 0;
    const Turn moving(moving_);
    const Turn writing(file_.writing);
    u64& offset = transfer.offset ? *transfer.offset : position_;
    if ((flags & O_APPEND) != 0 || (transfer.file_flags & RWF_APPEND) != 0) offset = file_.size();
    if (!fits_within(offset, transfer.left(), FilePages::largest_bytes)) return -EFBIG;
    const i64 allowed = bytes_within_file_limit(offset, transfer.left());
    if (allowed < 0) return allowed;
    const u64 end = offset + allowed;
    if (file_.is_sealed_against_writes() || ((file_.seals & F_SEAL_GROW) != 0 && end > file_.size()))
      return -EPERM;
    file_.mark_modified();
    std::array<u8, page_bytes> passing;
    while (offset < end) {
      const auto piece = std::span(passing).first(std::min(end - offset, page_bytes - offset % page_bytes));
      if (!transfer.take(piece)) return -EFAULT;
      file_.pages.write(offset, piece);
      offset += piece.size();
    }
    return 0;
  }

  i64 seek(i64 offset, int whence) override {
    const Turn turn(moving_);
    if (whence != SEEK_DATA && whence != SEEK_HOLE) return seek_in(position_, file_.size(), offset, whence);
    if (static_cast<u64>(offset) >= file_.size()) return -ENXIO;
    const u64 found = whence == SEEK_DATA ? file_.pages.find_data(offset) : file_.pages.find_hole(offset);
    return whence == SEEK_DATA && found == file_.size() ? -ENXIO : static_cast<i64>(position_ = found);
  }

  std::optional<u64> unread_bytes() override { return file_.size() - std::min(position_, file_.size()); }

 private:
  i64 read_at(u64& offset, Transfer& transfer) {
    std::array<u8, page_bytes> passing;
    while (transfer.left() > 0 && offset < file_.size()) {
      const size_t wanted =
          std::min({transfer.left(), page_bytes - offset % page_bytes, file_.size() - offset});
      const u8* image = file_.pages.image_page(offset);
      const std::span<const u8> piece = image != nullptr
                                            ? std::span(image + offset % page_bytes, wanted)
                                            : std::span<const u8>(passing).first(
                                                  file_.pages.read(offset, std::span(passing).first(wanted)));
      if (!transfer.give(piece)) return -EFAULT;
      offset += piece.size();
    }
    return 0;
  }

  RegularFile& file_;
  Turnstile moving_;
  u64 position_ = 0;
};

}  // namespace

Ref<RegularFile> RegularFile::create(u32 permissions, std::span<const u8> image) {
  const Ref<RegularFile> file = new RegularFile(permissions, image);
  return file && file->pages.is_usable() ? file : nullptr;
}

Ref<File> RegularFile::open(int flags) { return new OpenFile(*this, flags); }

i64 RegularFile::check_new_size(u64 bytes) const {
  if (bytes == size()) return 0;
  if ((seals & (bytes > size() ? F_SEAL_GROW : F_SEAL_SHRINK)) != 0) return -EPERM;
  return bytes > size() ? check_file_size(bytes) : 0;
}

i64 RegularFile::resize(u64 bytes, const File* /*through*/) {
  if (bytes > FilePages::largest_bytes) return -EFBIG;
  const Turn turn(writing);
  if (const i64 error = check_new_size(bytes)) return error;
  pages.resize(bytes);
  mark_modified();
  return 0;
}

// It sets no far memory aside: a memory node that fills up stops the program, whatever fills it.
i64 RegularFile::allocate(const File& /*through*/, int how, u64 offset, u64 bytes) {
  const int kind = how & ~FALLOC_FL_KEEP_SIZE;
  if (kind != 0 && kind != FALLOC_FL_PUNCH_HOLE && kind != FALLOC_FL_ZERO_RANGE) return -EOPNOTSUPP;
  if (kind != FALLOC_FL_PUNCH_HOLE && offset + bytes > FilePages::largest_bytes) return -EFBIG;
  const Turn turn(writing);
  if (kind != 0 && is_sealed_against_writes()) return -EPERM;
  if (const i64 error = kind != FALLOC_FL_PUNCH_HOLE ? check_new_size(std::max(offset + bytes, size())) : 0)
    return error;
  if (kind != 0) pages.clear(offset, offset + bytes);
  if (kind == how) pages.resize(std::max(offset + bytes, size()));
  mark_modified();
  return 0;
}

void RegularFile::remember_name(const Walk& walk) {
  if (name.size() == 0) name = walk.absolute_path();
}

std::string_view mapped_name(const FilePages& pages) {
  return static_cast<RegularFile&>(pages.owner()).name.text();
}

}  // namespace farseal::kernel
