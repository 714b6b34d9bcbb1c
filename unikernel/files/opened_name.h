// The name by which a file was reached, and the reports that make inotify's events.
#pragma once

#include <sys/inotify.h>

#include "unikernel/support/list.h"
#include "unikernel/support/ref.h"

namespace farseal::kernel {

class File;
class Folder;
class Inode;
struct Walk;

// It follows renames. A folder knows its own name, so only other inodes have one here.
class OpenedName final : public Counted {
 public:
  // Null if the kernel's RAM is short.
  static Ref<OpenedName> create(Inode& inode, Folder* folder, std::string_view name, bool is_removed = false);
  ~OpenedName() override;

  // As /proc/self/fd shows it.
  Buffer path() const;

  Ref<Inode> inode;
  Ref<Folder> folder;  // null for a memfd
  Buffer name;
  bool is_removed;
  u32 closing_event = 0;
  Link<OpenedName> link;

 private:
  OpenedName(Inode& named, Folder* place, std::string_view last_name, bool has_gone);
};

// For a call that changes what a walk has found without opening it. Null if nothing is being watched.
Ref<OpenedName> name_for_events(const Walk& walk);

// Each of these follows the deed. The first sets the file's `opened_as`.
void note_opened(File& file, const Walk& walk);
// IN_ACCESS, IN_MODIFY or IN_ATTRIB. A null name is no matter.
void note_event(const Ref<OpenedName>& name, u32 event);
void note_created(const Walk& walk);
void note_removed(const Walk& walk);
// The walks hold what they found before the rename.
void note_renamed(const Walk& from, const Walk& to, bool exchanged = false);

}  // namespace farseal::kernel
