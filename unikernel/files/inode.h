// The things that have names.
#pragma once

#include "unikernel/files/file.h"
#include "unikernel/process/waiting.h"

namespace farseal::kernel {

class HostInode;
class Locks;

timespec file_time_now();

// For each, its value's size as a u32, its name, a zero, and its value.
struct ExtendedAttributes final : Counted {
  Buffer records;
};

class Inode : public Counted {
 public:
  enum class Origin : u8 {
    program,
    provided,  // the image or the kernel had it before the program started
    packed,    // it came by --file
    scratch,   // nobody expects a change to it, or to anything in it, to last
  };

  explicit Inode(u32 type_and_permissions);
  ~Inode() override;

  // Null, if the kernel's RAM is short. By default the file can do nothing but name it.
  virtual Ref<File> open(int flags);
  // What open() calls. It may sleep, and returns 0 or -errno.
  virtual i64 try_open(int flags, Ref<File>& file);
  virtual u64 size() const { return 0; }
  // A link's.
  virtual std::string_view target() const { return {}; }
  // True of a regular file that is not a RegularFile.
  virtual bool is_generated() const { return false; }
  virtual u64 device() const { return 0; }

  void describe(struct stat& status) const;
  void mark_modified() { modified = changed = file_time_now(); }

  u32 mode;
  u32 links = 0;
  u32 user = 0;
  u32 group = 0;
  Origin origin = Origin::program;
  bool awaits_a_name = false;  // O_TMPFILE made it, and allows a link
  bool was_refused = false;    // a change to it, with a message
  const u64 number;
  timespec accessed, modified, changed;
  Ref<ExtendedAttributes> attributes;
  Locks* locks = nullptr;
  HostInode* host = nullptr;  // if it is in a shared folder; then the host's word counts, and not those above
};

// An open inode.
class InodeFile : public File {
 public:
  InodeFile(Inode& opened, int open_flags, Kind file_kind = Kind::other)
      : File(open_flags, file_kind), inode_(&opened) {}
  ~InodeFile() override;

  Inode* inode() const override { return inode_.get(); }

 protected:
  // Moves `position` within a file that ends at `end`.
  static i64 seek_in(u64& position, u64 end, i64 offset, int whence);

 private:
  Ref<Inode> inode_;
};

class SymbolicLink final : public Inode {
 public:
  explicit SymbolicLink(std::string_view target) : Inode(S_IFLNK | 0777), target_(target) {}

  u64 size() const override { return target_.size(); }
  std::string_view target() const override { return target_.text(); }

 private:
  Buffer target_;
};

void describe(const File& file, struct stat& status);

}  // namespace farseal::kernel
