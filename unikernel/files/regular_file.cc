#include "unikernel/files/regular_file.h"

#include "unikernel/files/paths.h"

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
    const Turn moving(moving_);
    const Turn writing(file_.writing);
    u64& offset = transfer.offset ? *transfer.offset : position_;
    if ((flags & O_APPEND) != 0) offset = file_.size();
    if (!fits_within(offset, transfer.left(), FilePages::largest_bytes)) return -EFBIG;
    std::array<u8, page_bytes> passing;
    while (transfer.left() > 0) {
      const auto piece =
          std::span(passing).first(std::min(transfer.left(), page_bytes - offset % page_bytes));
      if (!transfer.take(piece)) return -EFAULT;
      file_.pages.write(offset, piece);
      offset += piece.size();
    }
    if (transfer.done() > 0) file_.mark_modified();
    return 0;
  }

  i64 seek(i64 offset, int whence) override {
    const Turn turn(moving_);
    return seek_in(position_, file_.size(), offset, whence);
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

i64 RegularFile::resize(u64 bytes, bool only_grow) {
  if (bytes > FilePages::largest_bytes) return -EFBIG;
  const Turn turn(writing);
  pages.resize(only_grow ? std::max(bytes, size()) : bytes);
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
