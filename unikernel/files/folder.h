#pragma once

#include "unikernel/files/inode.h"

namespace farseal::kernel {

class Folder : public Inode {
 public:
  struct Entry : OnHeap {
    Folder* folder;
    Buffer name;
    Ref<Inode> inode;
    u64 position;  // in listings; never reused
    Link<Entry> link;
    Link<Entry> in_bucket;
  };

  explicit Folder(u32 permissions) : Inode(S_IFDIR | permissions) {}

  Ref<File> open(int flags) override;

  // Not for "." and "..".
  virtual Ref<Inode> find(std::string_view name);
  // The same, for a caller that does not follow links.
  virtual Ref<Inode> find_link(std::string_view name) { return find(name); }
  // What a walk calls. It may sleep, and returns 0 or -errno. `found` is null if there is no such name.
  virtual i64 look_up(std::string_view name, bool follows, Ref<Inode>& found);
  // May take a walk through several folders at once. Returns the last, and leaves the rest of the path.
  virtual Ref<Folder> descend(std::string_view& /*path*/) { return this; }
  // Any older entry of that name is for the caller to remove. A folder that is in another already is moving
  // here.
  i64 add(std::string_view name, const Ref<Inode>& inode);
  // The oldest of that name, which must exist.
  void remove(std::string_view name);
  // Both names must exist.
  void exchange(std::string_view name, Folder& other, std::string_view other_name);

  // True if its entries are made up on demand, and cannot be changed.
  virtual bool is_fixed() const { return false; }
  bool is_empty() const { return entries_.empty(); }
  const Entry* first_entry() const { return entries_.front(); }
  // In its parent.
  const Entry* own_entry() const { return own_entry_; }
  bool is_removed() const { return links == 0; }
  // Brings parent() and path() up to date, if something but the program can move it. It may sleep, and
  // returns 0 or -errno.
  virtual i64 locate() { return 0; }
  // The root is its own, and so is a folder that has been removed.
  virtual Folder& parent() { return own_entry_ != nullptr ? *own_entry_->folder : *this; }
  virtual std::string_view own_name() const { return own_entry_ != nullptr ? own_entry_->name.text() : ""; }
  // True of itself too.
  bool lies_within(const Folder& outer);
  // Empty for the root.
  Buffer path();

  struct Listed {
    std::string_view name;
    u64 number;
    u32 mode;
    u64 position;
  };
  // The first entry at or after a position. `hint` may hold the name, until the next call.
  virtual std::optional<Listed> list_from(u64 position, Text& hint);

 protected:
  static constexpr u64 first_position = 2;  // after "." and ".."

 private:
  Entry* find_entry(std::string_view name);

  List<Entry> entries_;
  Entry* own_entry_ = nullptr;
  Entry* last_listed_ = nullptr;
  u64 next_position_ = first_position;
};

inline Folder* as_folder(Inode* inode) {
  return inode != nullptr && S_ISDIR(inode->mode) ? static_cast<Folder*>(inode) : nullptr;
}

}  // namespace farseal::kernel
