#include "unikernel/files/generated.h"

#include "unikernel/files/root.h"

namespace farseal::kernel {
namespace {

class Snapshot final : public InodeFile {
 public:
  Snapshot(GeneratedFile& file, int open_flags) : InodeFile(file, open_flags), file_(file) {}

  i64 read(Transfer& transfer) override {
    const Turn turn(moving_);
    u64& offset = transfer.offset ? *transfer.offset : position_;
    if (const i64 error = offset == 0 || text_.size() == 0 ? file_.generate(text_ = Buffer()) : 0)
      return error;
    if (text_.failed()) return -ENOMEM;
    const std::span<const u8> rest = text_.bytes().subspan(std::min(offset, text_.size()));
    if (!transfer.give(rest.first(std::min(rest.size(), transfer.left())))) return -EFAULT;
    offset += transfer.done();
    return 0;
  }
  i64 write(Transfer& transfer) override { return file_.change(transfer); }
  i64 seek(i64 offset, int whence) override { return seek_in(position_, file_.size(), offset, whence); }

 private:
  GeneratedFile& file_;
  Buffer text_;
  Turnstile moving_;
  u64 position_ = 0;
};

class TextFile final : public GeneratedFile {
 public:
  // Programs know that the files of /proc and /sys have no true size, and trust that of any other.
  TextFile(std::string_view path, std::string_view constant, Writer writer)
      : has_size_(!path.starts_with("/proc/") && !path.starts_with("/sys/")),
        constant_(constant),
        writer_(writer) {}

  u64 size() const override {
    Buffer text;
    if (has_size_) write(text);
    return text.size();
  }
  i64 generate(Buffer& out) override {
    write(out);
    return 0;
  }

 private:
  void write(Buffer& out) const { writer_ != nullptr ? writer_(out) : out.append(constant_); }

  bool has_size_;
  std::string_view constant_;
  Writer writer_;
};

}  // namespace

Ref<File> GeneratedFile::open(int flags) { return new Snapshot(*this, flags); }

i64 GeneratedFile::try_open(int flags, Ref<File>& file) {
  return (flags & O_ACCMODE) != O_RDONLY && (mode & 0222) == 0 ? -EACCES : Inode::try_open(flags, file);
}

void provide_text(std::string_view path, Writer writer) { provide(path, new TextFile(path, {}, writer)); }
void provide_text(std::string_view path, std::string_view text) {
  provide(path, new TextFile(path, text, nullptr));
}

Text left_aligned(const Text& text, size_t width) {
  Text padded = text;
  while (padded.view().size() < width) padded.add(" ");
  return padded;
}

Text right_aligned(const Text& text, size_t width, const char* padding) {
  Text padded;
  for (size_t size = text.view().size(); size < width; ++size) padded.add(padding);
  padded.add(text);
  return padded;
}

Text hex_digits(u64 value, size_t width) {
  return right_aligned(Text(Text(Hex{value}).c_str() + 2), width, "0");
}

}  // namespace farseal::kernel
