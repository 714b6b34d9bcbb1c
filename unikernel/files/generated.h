// Files whose text is written when they are read.
#pragma once

#include "unikernel/files/inode.h"

namespace farseal::kernel {

// It must not sleep.
using Writer = void (*)(Buffer& out);

class GeneratedFile : public Inode {
 public:
  GeneratedFile() : Inode(S_IFREG | 0444) { user = group = 0; }

  Ref<File> open(int flags) override;
  i64 try_open(int flags, Ref<File>& file) override;
  bool is_generated() const override { return true; }
  // Both return 0 or -errno. The second is for a file whose mode lets it be written.
  virtual i64 generate(Buffer& out) = 0;
  virtual i64 change(Transfer& /*transfer*/) { return -EINVAL; }
};

// Does nothing if there is something there already.
void provide_text(std::string_view path, Writer writer);
// The text is a constant.
void provide_text(std::string_view path, std::string_view text);

// Each pads to at least that width.
Text left_aligned(const Text& text, size_t width);
Text right_aligned(const Text& text, size_t width, const char* padding = " ");
Text hex_digits(u64 value, size_t width);

}  // namespace farseal::kernel
