// A folder of the host's. Every name is looked up there afresh.
#pragma once

#include "unikernel/files/paths.h"
#include "unikernel/shares/host_inode.h"

namespace farseal::kernel {

// Its own entries, as a Folder, cover the host's names: they are shares inside it and, if it is the root,
// the image's files. The methods that return i64 sleep, and give 0 or -errno.
class SharedFolder final : public Folder {
 public:
  explicit SharedFolder(const HostFacts& facts) : Folder(0), host_(*this, facts) {}
  ~SharedFolder() override;

  i64 try_open(int flags, Ref<File>& file) override;
  i64 look_up(std::string_view name, bool follows, Ref<Inode>& found) override;
  Ref<Folder> descend(std::string_view& path) override;
  i64 locate() override;
  Folder& parent() override { return parent_ ? *parent_ : Folder::parent(); }
  std::string_view own_name() const override { return parent_ ? name_.text() : Folder::own_name(); }

  // These three leave the new inode in `made`. With O_TMPFILE the name is not used.
  i64 make_file(std::string_view name, int flags, u32 permissions, Ref<Inode>& made, Ref<File>& opened);
  i64 make_folder(std::string_view name, u32 permissions, Ref<Inode>& made);
  i64 make_link(std::string_view name, std::string_view target, Ref<Inode>& made);
  i64 link(std::string_view name, const Inode& linked);
  // The walks ended in shared folders, the first of them in this one.
  i64 remove_found(const Walk& walk, int flags);
  i64 rename_found(const Walk& from, const Walk& to, int flags);

 private:
  i64 ask_for_inode(HostCall& call, ShareOperation operation, std::string_view name, Ref<Inode>& found);
  // Null if the kernel's RAM is short.
  Ref<Inode> inode_for(const HostFacts& facts, std::string_view name, std::string_view target);
  void adopt_child(Inode* child, std::string_view name);

  HostInode host_;
  // Where it was last found. A share's top has neither.
  Ref<Folder> parent_;
  Buffer name_;
};

inline SharedFolder* as_shared_folder(Inode* inode) {
  return as_folder(inode) != nullptr && inode->host != nullptr ? static_cast<SharedFolder*>(inode) : nullptr;
}

// Whether names can pass between the two, by a link or a rename.
inline bool share_a_file_system(const Inode& one, const Inode& other) {
  return one.host != nullptr && other.host != nullptr ? one.host->share == other.host->share
                                                      : one.host == other.host;
}

}  // namespace farseal::kernel
