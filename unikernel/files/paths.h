// From paths to inodes. A walk sleeps only in a shared folder, so what it finds in any other holds until its
// caller next waits, or walks again.
#pragma once

#include "unikernel/files/folder.h"

namespace farseal::kernel {

void start_paths();
Folder& root_folder();
// Before the program starts.
void replace_root(Folder& folder);
Ref<Folder>& working_folder();
u32& creation_mask();
inline u32 permitted(u64 mode) { return mode & 07777 & ~creation_mask(); }

enum class Links : u8 { follow, not_last };

struct Walk {
  // Both return 0 or -errno. `start` is a folder's descriptor or AT_FDCWD. Only the second succeeds when the
  // last name is missing.
  i64 find(int start, std::string_view path, Links links = Links::follow);
  i64 find_place(int start, std::string_view path, Links links = Links::not_last);

  // False for "/", "." and "..", which no call may add or remove.
  bool has_own_name() const { return !name().empty() && name() != "." && name() != ".."; }
  std::string_view name() const { return {name_.data(), name_bytes_}; }
  Buffer absolute_path() const;
  // Gives the place a new inode of the kernel's own, which a shared folder cannot hold.
  i64 create(const Ref<Inode>& inode);

  Ref<Folder> folder;  // in which the last name was looked for
  Ref<Inode> found;
  bool wants_folder = false;  // the path ends in a slash

 private:
  std::array<char, 255> name_;
  size_t name_bytes_ = 0;
};

}  // namespace farseal::kernel
