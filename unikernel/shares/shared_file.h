// A regular file in a shared folder. Each read and write goes to the host.
#pragma once

#include "unikernel/shares/cached_pages.h"
#include "unikernel/shares/host_inode.h"

namespace farseal::kernel {

class SharedFile final : public RegularFile {
 public:
  explicit SharedFile(const HostFacts& facts);

  i64 try_open(int flags, Ref<File>& file) override;
  // For a file that the host has opened already. Null if the kernel's RAM is short.
  Ref<File> open_as(const Ref<HostHandle>& opened, int flags);

  i64 resize(u64 bytes, const File* through) override;
  i64 allocate(const File& through, int how, u64 offset, u64 bytes) override;

 private:
  CachedPages cache_{*this};
  HostInode host_;
};

}  // namespace farseal::kernel
