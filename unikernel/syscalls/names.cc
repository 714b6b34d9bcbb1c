// Opening by name, and changes to the tree of names.
#include <cstdio>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/fifo.h"
#include "unikernel/files/lost_writes.h"
#include "unikernel/files/permissions.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/syscalls/path.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

u32 permitted(u64 mode) { return mode & 07777 & ~creation_mask(); }

// Leaves what is to be opened in `path.found`.
i64 find_or_create(Path& path, int& flags, u64 mode) {
  const auto has = [=](int wanted) { return (flags & wanted) == wanted; };
  const Links links = has(O_NOFOLLOW) || has(O_CREAT | O_EXCL) ? Links::not_last : Links::follow;
  if (const i64 error = has(O_CREAT) ? path.find_place(links) : path.find(links)) return error;
  if (has(O_CREAT) && (!path.found || has(O_EXCL))) {
    flags &= ~O_TRUNC;
    return path.wants_folder ? -EISDIR : path.create(RegularFile::create(permitted(mode)).get());
  }

  const Inode& inode = *path.found;
  const bool writes = (flags & O_ACCMODE) != O_RDONLY;
  if (has(O_DIRECTORY) && !S_ISDIR(inode.mode)) return -ENOTDIR;
  if (has(O_TMPFILE)) {
    if (!may_access(inode, W_OK | X_OK)) return -EACCES;
    path.found = RegularFile::create(permitted(mode)).get();
    return !writes ? -EINVAL : path.found ? 0 : -ENOSPC;
  }
  if (has(O_PATH)) return 0;
  if (S_ISLNK(inode.mode)) return -ELOOP;
  if (S_ISDIR(inode.mode) && (writes || has(O_CREAT))) return -EISDIR;
  const bool reads = (flags & O_ACCMODE) != O_WRONLY;
  if (!may_access(inode, (reads ? R_OK : 0) | (writes || has(O_TRUNC) ? W_OK : 0))) return -EACCES;
  if (S_ISSOCK(inode.mode) && inode.links > 0) return -ENXIO;
  if (inode.is_generated() && writes) return -EACCES;
  return writes || has(O_TRUNC) ? check_changeable(path) : 0;
}

i64 open(Path path, int flags, u64 mode) {
  if ((flags & O_PATH) != 0) flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  // Before the file is made or emptied.
  if (path.error() == 0 && !has_free_descriptor()) return -EMFILE;
  if (const i64 error = find_or_create(path, flags, mode)) return error;
  Ref<File> file;
  const int kept_flags = flags & ~(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC);
  if (const i64 error = path.found->try_open(kept_flags, file)) return error;
  note_opened(*file, path);
  if (file->kind == File::Kind::regular) {
    auto& regular = static_cast<RegularFile&>(*path.found);
    regular.remember_name(path);
    if ((flags & O_TRUNC) != 0) regular.resize(0);
    if ((flags & O_TRUNC) != 0) note_event(file->opened_as, IN_MODIFY);
  }
  return add_descriptor(file, (flags & O_CLOEXEC) != 0);
}

i64 make_folder(Path path, u64 mode) {
  const i64 error = path.find_place();
  return error == -ENOTDIR && path.found && path.wants_folder ? -EEXIST
         : error != 0                                         ? error
                                                              : path.create(new Folder(permitted(mode)));
}

// There are no drivers for a device's name to lead to.
i64 make_node(Path path, u32 mode) {
  const u32 type = (mode & S_IFMT) != 0 ? mode & S_IFMT : S_IFREG;
  const bool is_device = type == S_IFCHR || type == S_IFBLK;
  if (!is_device && type != S_IFREG && type != S_IFIFO && type != S_IFSOCK)
    return type == S_IFDIR ? -EPERM : -EINVAL;
  if (const i64 error = path.find_place()) return error;
  if (is_device) return path.found ? -EEXIST : -EPERM;
  if (type == S_IFREG) return path.create(RegularFile::create(permitted(mode)).get());
  return path.create(type == S_IFIFO ? new Fifo(permitted(mode), true) : new Inode(type | permitted(mode)));
}

i64 remove(Path path, int flags) {
  if ((flags & ~AT_REMOVEDIR) != 0) return -EINVAL;
  if (const i64 error = path.find_place()) return error;
  if (!path.found) return -ENOENT;
  const Folder* folder = as_folder(path.found.get());
  if ((folder != nullptr) != (flags == AT_REMOVEDIR)) return folder != nullptr ? -EISDIR : -ENOTDIR;
  if (!path.has_own_name()) return path.name() == "." ? -EINVAL : path.name() == ".." ? -ENOTEMPTY : -EBUSY;
  if (path.folder->is_fixed() || (folder != nullptr && folder->is_fixed())) return -EPERM;
  if (const i64 error = check_removal(*path.folder, *path.found)) return error;
  if (folder != nullptr && !folder->is_empty()) return -ENOTEMPTY;
  if (const i64 error = check_changeable(path)) return error;
  path.folder->remove(path.name());
  note_removed(path);
  return 0;
}

bool lies_within(Folder& inner, const Folder& outer) {
  Folder* at = &inner;
  while (at != &outer && &at->parent() != at) at = &at->parent();
  return at == &outer;
}

i64 rename(Path from, Path to, int flags) {
  if ((flags & ~RENAME_NOREPLACE) != 0) return -EINVAL;
  if (const i64 error = from.find_place()) return error;
  if (const i64 error = to.find_place()) return error;
  if (!from.found) return -ENOENT;
  if (!from.has_own_name() || !to.has_own_name()) return -EBUSY;
  if (from.folder->is_fixed()) return -EPERM;
  if (to.found && flags == RENAME_NOREPLACE) return -EEXIST;
  if (to.found.get() == from.found.get()) return 0;
  const Folder* moved = as_folder(from.found.get());
  const Folder* replaced = as_folder(to.found.get());
  if (moved != nullptr && lies_within(*to.folder, *moved)) return -EINVAL;
  if (moved == nullptr && (replaced != nullptr || to.wants_folder))
    return replaced != nullptr ? -EISDIR : -ENOTDIR;
  if (moved != nullptr && to.found && replaced == nullptr) return -ENOTDIR;
  if (const i64 error = check_removal(*from.folder, *from.found)) return error;
  if (const i64 error = to.found ? check_removal(*to.folder, *to.found) : 0) return error;
  if (!may_access(*to.folder, W_OK | X_OK)) return -EACCES;
  if (replaced != nullptr && !replaced->is_empty()) return -ENOTEMPTY;
  if (const i64 error = check_changeable(from)) return error;
  if (const i64 error = check_changeable(to)) return error;

  if (const i64 error = to.folder->add(to.name(), from.found)) return error;
  if (to.found) to.folder->remove(to.name());
  from.folder->remove(from.name());
  note_renamed(from, to);
  return 0;
}

i64 link(Path from, Path to, int flags) {
  if ((flags & ~AT_SYMLINK_FOLLOW) != 0) return -EINVAL;
  if (const i64 error = from.find(flags != 0 ? Links::follow : Links::not_last)) return error;
  if (const i64 error = to.find_place()) return error;
  return S_ISDIR(from.found->mode) ? -EPERM : to.create(from.found);
}

i64 make_link(const Path& target, Path place) {
  if (target.error() != 0 || target.text().empty()) return target.error() != 0 ? target.error() : -ENOENT;
  if (const i64 error = place.find_place()) return error;
  const Ref<Inode> made = new SymbolicLink(target.text());
  return made && made->target().empty() ? -ENOSPC : place.create(made);
}

i64 read_link(Path path, u64 address, int room) {
  if (const i64 error = room > 0 ? path.find(Links::not_last) : -EINVAL) return error;
  if (!S_ISLNK(path.found->mode)) return -EINVAL;
  const Buffer target(path.found->target());
  const size_t bytes = std::min<size_t>(target.size(), room);
  return copy_to_program(address, target.data(), bytes) ? static_cast<i64>(bytes) : -EFAULT;
}

i64 enter(Inode* inode) {
  if (as_folder(inode) == nullptr) return -ENOTDIR;
  if (!may_access(*inode, X_OK)) return -EACCES;
  working_folder() = as_folder(inode);
  return 0;
}

i64 tell_working_folder(u64 address, u64 room) {
  if (working_folder()->is_removed()) return -ENOENT;
  Buffer path = working_folder()->path();
  path.append(path.size() == 0 ? std::string_view("/\0", 2) : std::string_view("\0", 1));
  if (path.failed() || path.size() > room) return path.failed() ? -ENOMEM : -ERANGE;
  return copy_to_program(address, path.data(), path.size()) ? static_cast<i64>(path.size()) : -EFAULT;
}

}  // namespace

Outcome name_syscall(const Syscall& call) {
  const auto plain = [&](size_t index) { return Path(call[index]); };
  const auto at = [&](size_t index) { return Path(call.integer(index), call[index + 1]); };
  switch (call.number) {
    case __NR_open:
      return open(plain(0), call.integer(1), call[2]);
    case __NR_creat:
      return open(plain(0), O_CREAT | O_WRONLY | O_TRUNC, call[1]);
    case __NR_openat:
      return open(at(0), call.integer(2), call[3]);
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
      return link(plain(0), plain(1), 0);
    case __NR_linkat:
      return link(at(0), at(2), call.integer(4));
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
