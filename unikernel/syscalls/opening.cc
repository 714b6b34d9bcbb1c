// open() and its kin.
#include "unikernel/files/descriptors.h"
#include "unikernel/files/lost_writes.h"
#include "unikernel/files/permissions.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/shares/shared_folder.h"
#include "unikernel/syscalls/path.h"

namespace farseal::kernel {
namespace {

bool has(int flags, int wanted) { return (flags & wanted) == wanted; }
bool writes(int flags) { return (flags & O_ACCMODE) != O_RDONLY; }

bool are_consistent(int flags) {
  if (has(flags, O_CREAT | O_DIRECTORY)) return false;
  return !has(flags, O_TMPFILE & ~O_DIRECTORY) || (has(flags, O_DIRECTORY) && writes(flags));
}

i64 create(Path& path, int flags, u32 permissions, Ref<File>& file) {
  if (SharedFolder* shared = as_shared_folder(path.folder.get())) {
    const i64 error = shared->make_file(path.name(), flags, permissions, path.found, file);
    if (error == 0) note_created(path);
    return error;
  }
  const i64 error = path.create(RegularFile::create(permissions).get());
  return error != 0 ? error : path.found->try_open(lasting_flags(flags), file);
}

// The path has led to its folder.
i64 create_nameless(Path& path, int flags, u32 permissions, Ref<File>& file) {
  const Ref<Folder> folder = as_folder(path.found.get());
  if (!folder) return -ENOTDIR;
  if (SharedFolder* shared = as_shared_folder(folder.get()))
    return shared->make_file({}, flags, permissions, path.found, file);
  if (!may_access(*folder, W_OK | X_OK)) return -EACCES;
  path.found = RegularFile::create(permissions).get();
  if (!path.found) return -ENOSPC;
  path.found->awaits_a_name = !has(flags, O_EXCL);
  return path.found->try_open(lasting_flags(flags), file);
}

i64 check_openable(const Path& path, int flags) {
  const Inode& inode = *path.found;
  const bool changes = writes(flags) || has(flags, O_TRUNC);
  if (has(flags, O_DIRECTORY) && !S_ISDIR(inode.mode)) return -ENOTDIR;
  if (has(flags, O_PATH)) return 0;
  if (S_ISLNK(inode.mode)) return -ELOOP;
  if (S_ISDIR(inode.mode) && (changes || has(flags, O_CREAT))) return -EISDIR;
  if (!may_access(inode, ((flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) | (changes ? W_OK : 0))) return -EACCES;
  if (has(flags, O_NOATIME) && inode.host == nullptr && !is_owner(inode)) return -EPERM;
  if (S_ISSOCK(inode.mode) && inode.links > 0) return -ENXIO;
  return changes ? check_changeable(path) : 0;
}

// Leaves O_TRUNC among the flags only if there is something to empty.
i64 find_and_open(Path& path, int& flags, u32 permissions, Ref<File>& file) {
  const bool is_exclusive = has(flags, O_CREAT | O_EXCL);
  const Links links = has(flags, O_NOFOLLOW) || is_exclusive ? Links::not_last : Links::follow;
  while (true) {
    i64 error = has(flags, O_CREAT) ? path.find_place(links) : path.find(links);
    if (has(flags, O_CREAT) && path.wants_folder && path.has_own_name()) return -EISDIR;
    if (error != 0 || (path.found && is_exclusive)) return error != 0 ? error : -EEXIST;
    if (path.found && !has(flags, O_TMPFILE)) break;
    error =
        path.found ? create_nameless(path, flags, permissions, file) : create(path, flags, permissions, file);
    if (error == -EEXIST && !is_exclusive) continue;  // in a shared folder, somebody has made it meanwhile
    flags &= ~O_TRUNC;
    return error;
  }
  const i64 error = check_openable(path, flags);
  return error != 0 ? error : path.found->try_open(lasting_flags(flags), file);
}

}  // namespace

i64 open_path(Path path, int flags, u64 mode) {
  if (has(flags, O_PATH)) flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  if (!are_consistent(flags)) return -EINVAL;
  // Before the file is made or emptied.
  if (path.error() == 0 && !has_free_descriptor()) return -EMFILE;
  Ref<File> file;
  if (const i64 error = find_and_open(path, flags, permitted(mode), file)) return error;
  note_opened(*file, path);
  if (file->kind == File::Kind::regular) {
    RegularFile& regular = *as_regular_file(path.found.get());
    regular.remember_name(path);
    if (has(flags, O_TRUNC)) {
      if (const i64 error = regular.resize(0, file->can_write() ? file.get() : nullptr)) return error;
      note_event(file->opened_as, IN_MODIFY);
    }
  }
  return add_descriptor(file, has(flags, O_CLOEXEC));
}

}  // namespace farseal::kernel
