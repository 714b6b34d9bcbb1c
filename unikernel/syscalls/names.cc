// Changes to the tree of names, and the working folder.
#include <cstdio>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/fifo.h"
#include "unikernel/files/lost_writes.h"
#include "unikernel/files/permissions.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/shares/shared_folder.h"
#include "unikernel/syscalls/path.h"
#include "unikernel/syscalls/subject.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// The host has made it.
i64 note_if_created(const Path& path, i64 error) {
  if (error == 0) note_created(path);
  return error;
}

i64 make_folder(Path path, u64 mode) {
  if (const i64 error = path.find_free_place()) return error;
  const u32 permissions = permitted(mode) & ~(S_ISUID | S_ISGID);
  if (SharedFolder* shared = as_shared_folder(path.folder.get()))
    return note_if_created(path, shared->make_folder(path.name(), permissions, path.found));
  return path.create(new Folder(permissions));
}

// Only a folder's path may end in a slash.
i64 find_place_for_a_file(Path& path) {
  const i64 error = path.find_free_place();
  return error == 0 && path.wants_folder ? -ENOENT : error;
}

// There are no drivers for a device's name to lead to.
i64 make_node(Path path, u32 mode) {
  const u32 type = (mode & S_IFMT) != 0 ? mode & S_IFMT : S_IFREG;
  const bool is_device = type == S_IFCHR || type == S_IFBLK;
  if (!is_device && type != S_IFREG && type != S_IFIFO && type != S_IFSOCK)
    return type == S_IFDIR ? -EPERM : -EINVAL;
  if (const i64 error = find_place_for_a_file(path)) return error;
  if (is_device) return -EPERM;
  if (type != S_IFREG)
    return path.create(type == S_IFIFO ? new Fifo(permitted(mode), true) : new Inode(type | permitted(mode)));
  SharedFolder* shared = as_shared_folder(path.folder.get());
  if (shared == nullptr) return path.create(RegularFile::create(permitted(mode)).get());
  Ref<File> opened;
  return note_if_created(path, shared->make_file(path.name(), O_RDONLY, permitted(mode), path.found, opened));
}

// Whether what the walk has found may lose that name. The host has its own say about a shared one.
i64 check_movable(const Path& path) {
  const Folder* folder = as_folder(path.found.get());
  if (path.folder->is_fixed() || (folder != nullptr && folder->is_fixed())) return -EPERM;
  if (const i64 error = check_removal(*path.folder, *path.found)) return error;
  if (const i64 error = check_changeable(path)) return error;
  return share_a_file_system(*path.folder, *path.found) ? 0 : -EBUSY;
}

i64 remove(Path path, int flags) {
  if ((flags & ~AT_REMOVEDIR) != 0) return -EINVAL;
  if (const i64 error = path.find_place()) return error;
  if (!path.found) return -ENOENT;
  const Folder* folder = as_folder(path.found.get());
  if ((folder != nullptr) != (flags == AT_REMOVEDIR)) return folder != nullptr ? -EISDIR : -ENOTDIR;
  if (!path.has_own_name()) return path.name() == "." ? -EINVAL : path.name() == ".." ? -ENOTEMPTY : -EBUSY;
  if (const i64 error = check_movable(path)) return error;
  if (folder != nullptr && !folder->is_empty()) return -ENOTEMPTY;
  if (SharedFolder* shared = as_shared_folder(path.folder.get())) {
    if (const i64 error = shared->remove_found(path, flags)) return error;
  } else {
    path.folder->remove(path.name());
  }
  note_removed(path);
  return 0;
}

// What the two names must be, whoever asks.
i64 check_shapes(const Path& from, const Path& to, int flags) {
  const bool exchanges = flags == RENAME_EXCHANGE;
  if (!share_a_file_system(*from.folder, *to.folder)) return -EXDEV;
  if (!from.has_own_name()) return -EBUSY;
  if (!to.has_own_name()) return flags == RENAME_NOREPLACE ? -EEXIST : -EBUSY;
  if (!from.found || (exchanges && !to.found)) return -ENOENT;
  if (to.found && flags == RENAME_NOREPLACE) return -EEXIST;
  const Folder* moved = as_folder(from.found.get());
  const Folder* replaced = as_folder(to.found.get());
  if (moved == nullptr && to.wants_folder && !exchanges) return -ENOTDIR;
  if (moved != nullptr && to.folder->lies_within(*moved)) return -EINVAL;
  if (replaced != nullptr && from.folder->lies_within(*replaced)) return exchanges ? -EINVAL : -ENOTEMPTY;
  if (exchanges || !to.found || (moved == nullptr) == (replaced == nullptr)) return 0;
  return replaced != nullptr ? -EISDIR : -ENOTDIR;
}

// A folder that moves to another has its ".." rewritten.
bool may_move(const Path& from, const Path& to) {
  return !S_ISDIR(from.found->mode) || from.folder.get() == to.folder.get() || may_access(*from.found, W_OK);
}

i64 move_name(const Path& from, const Path& to, int flags) {
  const Folder* replaced = as_folder(to.found.get());
  if (flags != RENAME_EXCHANGE && replaced != nullptr && !replaced->is_empty()) return -ENOTEMPTY;
  if (SharedFolder* shared = as_shared_folder(from.folder.get()))
    return shared->rename_found(from, to, flags);
  if (flags == RENAME_EXCHANGE) {
    from.folder->exchange(from.name(), *to.folder, to.name());
    return 0;
  }
  if (const i64 error = to.folder->add(to.name(), from.found)) return error;
  if (to.found) to.folder->remove(to.name());
  from.folder->remove(from.name());
  return 0;
}

i64 rename(Path from, Path to, int flags) {
  if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) return -EINVAL;
  if (const i64 error = from.find_place()) return error;
  if (const i64 error = to.find_place()) return error;
  // The second walk may have slept on its way.
  if (from.folder->host == nullptr && from.has_own_name()) from.found = from.folder->find_link(from.name());
  if (const i64 error = check_shapes(from, to, flags)) return error;
  if (to.found.get() == from.found.get()) return 0;
  if (const i64 error = check_movable(from)) return error;
  if (const i64 error = to.found ? check_movable(to) : 0) return error;
  if (!may_access(*to.folder, W_OK | X_OK) || !may_move(from, to) ||
      (flags == RENAME_EXCHANGE && !may_move(to, from)))
    return -EACCES;
  if (const i64 error = move_name(from, to, flags)) return error;
  note_renamed(from, to, flags == RENAME_EXCHANGE);
  return 0;
}

i64 link(int start, u64 address, Path to, int flags) {
  if ((flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) != 0) return -EINVAL;
  const Subject from = Subject::of_path(
      start, address, (flags & AT_EMPTY_PATH) | ((flags & AT_SYMLINK_FOLLOW) != 0 ? 0 : AT_SYMLINK_NOFOLLOW));
  if (const i64 error = from.error != 0 ? from.error : find_place_for_a_file(to)) return error;
  if (!from.inode || from.inode->is_generated() || !share_a_file_system(*from.inode, *to.folder))
    return -EXDEV;
  if (S_ISDIR(from.inode->mode)) return -EPERM;
  SharedFolder* shared = as_shared_folder(to.folder.get());
  if (shared == nullptr)
    return from.inode->links > 0 || from.inode->awaits_a_name ? to.create(from.inode) : -ENOENT;
  to.found = from.inode;
  return note_if_created(to, shared->link(to.name(), *from.inode));
}

i64 make_link(const Path& target, Path place) {
  if (target.error() != 0 || target.text().empty()) return target.error() != 0 ? target.error() : -ENOENT;
  if (const i64 error = find_place_for_a_file(place)) return error;
  if (SharedFolder* shared = as_shared_folder(place.folder.get()))
    return note_if_created(place, shared->make_link(place.name(), target.text(), place.found));
  const Ref<Inode> made = new SymbolicLink(target.text());
  return made && made->target().empty() ? -ENOSPC : place.create(made);
}

// An empty path stands for `start`, if that is a link.
i64 read_link(Path path, u64 address, int room) {
  if (room <= 0) return -EINVAL;
  const bool is_by_descriptor = path.error() == 0 && path.text().empty() && path.start() != AT_FDCWD;
  const Subject subject = is_by_descriptor ? Subject::of_descriptor(path.start())
                                           : Subject::of_walk(path, path.find(Links::not_last));
  if (subject.error != 0) return subject.error;
  if (!subject.inode || !S_ISLNK(subject.inode->mode)) return is_by_descriptor ? -ENOENT : -EINVAL;
  const Buffer target(subject.inode->target());
  const size_t bytes = std::min<size_t>(target.size(), room);
  if (target.failed()) return -ENOMEM;
  return copy_to_program(address, target.data(), bytes) ? static_cast<i64>(bytes) : -EFAULT;
}

i64 enter(Inode* inode) {
  if (as_folder(inode) == nullptr) return -ENOTDIR;
  if (!may_access(*inode, X_OK)) return -EACCES;
  if (const i64 error = inode->host != nullptr ? inode->host->check_access(X_OK) : 0) return error;
  working_folder() = as_folder(inode);
  return 0;
}

i64 tell_working_folder(u64 address, u64 room) {
  if (const i64 error = Ref(working_folder())->locate()) return error;
  if (working_folder()->is_removed()) return -ENOENT;
  Buffer path = working_folder()->path();
  path.append(path.size() == 0 ? std::string_view("/\0", 2) : std::string_view("\0", 1));
  if (path.size() > PATH_MAX) return -ENAMETOOLONG;
  if (path.failed() || path.size() > room) return path.failed() ? -ENOMEM : -ERANGE;
  return copy_to_program(address, path.data(), path.size()) ? static_cast<i64>(path.size()) : -EFAULT;
}

}  // namespace

Outcome name_syscall(const Syscall& call) {
  const auto plain = [&](size_t index) { return Path(call[index]); };
  const auto at = [&](size_t index) { return Path(call.integer(index), call[index + 1]); };
  switch (call.number) {
    case __NR_open:
      return open_path(plain(0), call.integer(1), call[2]);
    case __NR_creat:
      return open_path(plain(0), O_CREAT | O_WRONLY | O_TRUNC, call[1]);
    case __NR_openat:
      return open_path(at(0), call.integer(2), call[3]);
    case __NR_mkdir:
      return make_folder(plain(0), call[1]);
    case __NR_mkdirat:
      return make_folder(at(0), call[2]);
    case __NR_unlink:
      return remove(plain(0), 0);
    case __NR_rmdir:
      return remove(plain(0), AT_REMOVEDIR);
    case __NR_unlinkat:
      return remove(at(0), call.integer(2));
    case __NR_rename:
      return rename(plain(0), plain(1), 0);
    case __NR_renameat:
    case __NR_renameat2:
      return rename(at(0), at(2), call.number == __NR_renameat2 ? call.integer(4) : 0);
    case __NR_link:
      return link(AT_FDCWD, call[0], plain(1), 0);
    case __NR_linkat:
      return link(call.integer(0), call[1], at(2), call.integer(4));
    case __NR_symlink:
      return make_link(plain(0), plain(1));
    case __NR_symlinkat:
      return make_link(plain(0), at(1));
    case __NR_readlink:
      return read_link(plain(0), call[1], call.integer(2));
    case __NR_readlinkat:
      return read_link(at(0), call[2], call.integer(3));
    case __NR_mknod:
      return make_node(plain(0), call.integer(1));
    case __NR_mknodat:
      return make_node(at(0), call.integer(2));
    case __NR_chdir: {
      Path path = plain(0);
      const i64 error = path.find();
      return error != 0 ? error : enter(path.found.get());
    }
    case __NR_fchdir: {
      const Ref<File> file = find_file(call.integer(0));
      return file ? enter(file->inode()) : -EBADF;
    }
    case __NR_getcwd:
      return tell_working_folder(call[0], call[1]);
    case __NR_umask:
      return std::exchange(creation_mask(), call[0] & 0777);
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
