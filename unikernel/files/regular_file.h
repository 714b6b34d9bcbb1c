#pragma once

#include "unikernel/files/inode.h"
#include "unikernel/memory/file_pages.h"

namespace farseal::kernel {

struct Walk;

class RegularFile : public Inode {
 public:
  // Null if there is no room for another.
  static Ref<RegularFile> create(u32 permissions, std::span<const u8> image = {});

  Ref<File> open(int flags) override;
  u64 size() const override { return pages.size(); }

  // `through` is null, or open for writing.
  virtual i64 resize(u64 bytes, const File* through);
  // fallocate().
  virtual i64 allocate(const File& through, int how, u64 offset, u64 bytes);
  // Keeps the path by which it was opened, for backtraces and /proc.
  void remember_name(const Walk& walk);

  // Whether its seals and RLIMIT_FSIZE let it have that size. Returns 0 or -errno.
  i64 check_new_size(u64 bytes) const;
  bool is_sealed_against_writes() const { return (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0; }

  FilePages pages;
  Turnstile writing;
  Buffer name;
  u32 seals = F_SEAL_SEAL;  // only memfd_create() makes a file that takes more

 protected:
  RegularFile(u32 permissions, std::span<const u8> image)
      : Inode(S_IFREG | permissions), pages(*this, image) {}
};

inline RegularFile* as_regular_file(Inode* inode) {
  return inode != nullptr && S_ISREG(inode->mode) && !inode->is_generated() ? static_cast<RegularFile*>(inode)
                                                                            : nullptr;
}

// Empty if it never had one.
std::string_view mapped_name(const FilePages& pages);

}  // namespace farseal::kernel
