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
  i64 seek(i64 offset, int whence) override { return seek_in(position_, text_.size(), offset, whence); }

 private:
  GeneratedFile& file_;
  Buffer text_;
  Turnstile moving_;
  u64 position_ = 0;
};

class TextFile final : public GeneratedFile {
 public:
  TextFile(std::string_view constant, Writer writer) : constant_(constant), writer_(writer) {}

  i64 generate(Buffer& out) override {
    writer_ != nullptr ? writer_(out) : out.append(constant_);
    return 0;
  }

 private:
  std::string_view constant_;
  Writer writer_;
};

}  // namespace

Ref<File> GeneratedFile::open(int flags) { return new Snapshot(*this, flags); }

void provide_text(std::string_view path, Writer writer) { provide(path, new TextFile({}, writer)); }
void provide_text(std::string_view path, std::string_view text) {
  provide(path, new TextFile(text, nullptr));
}

}  // namespace farseal::kernel
