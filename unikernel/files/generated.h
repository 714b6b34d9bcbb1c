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
  bool is_generated() const override { return true; }
  // Returns 0 or -errno.
  virtual i64 generate(Buffer& out) = 0;
};

// Does nothing if there is something there already.
void provide_text(std::string_view path, Writer writer);
// The text is a constant.
void provide_text(std::string_view path, std::string_view text);

}  // namespace farseal::kernel
