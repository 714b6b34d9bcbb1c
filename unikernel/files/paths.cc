#include "unikernel/files/paths.h"

#include "unikernel/files/descriptors.h"
#include "unikernel/files/missing_paths.h"
#include "unikernel/files/permissions.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/late.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr int most_links = 40;

constinit Late<Ref<Folder>> root;
constinit Late<Ref<Folder>> working;
u32 mask = 022;

i64 find_start(int descriptor, Ref<Folder>& folder) {
  const Ref<File> file = find_file(descriptor);
  if (descriptor != AT_FDCWD && !file) return -EBADF;
  folder = file ? as_folder(file->inode()) : *working;
  return folder ? 0 : -ENOTDIR;
}

i64 step(Folder& folder, std::string_view name, bool follows, Ref<Inode>& found) {
  if (!name.empty() && name != "." && name != "..") return folder.look_up(name, follows, found);
  if (const i64 error = name == ".." ? folder.locate() : 0) return error;
  found = name == ".." ? &folder.parent() : &folder;
  return 0;
}

}  // namespace

void start_paths() {
  working.construct(root.construct(new Folder(0755)));
  root_folder().links = 2;
}

Folder& root_folder() { return **root; }
void replace_root(Folder& folder) { *working = *root = &folder; }
Ref<Folder>& working_folder() { return *working; }
u32& creation_mask() { return mask; }

i64 Walk::find(int start, std::string_view path, Links links) {
  if (const i64 error = find_place(start, path, path.ends_with('/') ? Links::follow : links)) return error;
  if (!found) note_missing(*folder, name());
  return found ? 0 : -ENOENT;
}

i64 Walk::find_place(int start, std::string_view path, Links links) {
  if (path.empty()) return -ENOENT;
  folder = *root;
  if (const i64 error = path[0] == '/' ? 0 : find_start(start, folder)) return error;
  Buffer expanded;
  for (int followed = 0;;) {
    if (folder->host != nullptr) folder = folder->descend(path);
    const std::string_view rest = path;
    const std::string_view next = take_until(path, '/');
    while (path.starts_with('/')) path.remove_prefix(1);
    if (!next.empty() && !may_access(*folder, X_OK)) return -EACCES;
    if (next.size() > name_.size()) return -ENAMETOOLONG;
    const bool follows = !path.empty() || links == Links::follow;
    if (const i64 error = step(*folder, next, follows, found)) return error;

    if (found && S_ISLNK(found->mode) && follows) {
      if (++followed > most_links) return -ELOOP;
      if (found->target().empty()) return -ENOENT;
      Buffer longer(found->target());
      longer.append({rest.data() + next.size(), rest.size() - next.size()});
      if (longer.failed()) return -ENOMEM;
      expanded = std::move(longer);
      path = expanded.text();
      if (path[0] == '/') folder = *root;
    } else if (path.empty()) {
      std::ranges::copy(next, name_.begin());
      name_bytes_ = next.size();
      wants_folder = rest.size() > next.size();
      return wants_folder && found && !S_ISDIR(found->mode) ? -ENOTDIR : 0;
    } else {
      if (!found) note_missing(*folder, rest);
      if (!found) return -ENOENT;
      folder = as_folder(found.get());
      if (!folder) return -ENOTDIR;
    }
  }
}

Buffer Walk::absolute_path() const {
  Buffer path = folder->path();
  path.append("/");
  path.append(name());
  return path;
}

i64 Walk::create(const Ref<Inode>& inode) {
  if (found) return -EEXIST;
  if (wants_folder && inode && !S_ISDIR(inode->mode)) return -ENOENT;
  if (!may_access(*folder, W_OK | X_OK)) return -EACCES;
  if (folder->host != nullptr) {
    static constinit bool was_reported = false;
    if (!std::exchange(was_reported, true))
      report(Text("a shared folder cannot hold a socket or a FIFO; put it in /tmp"));
    return -EPERM;
  }
  if (inode && inode->links == 0 && !inode->awaits_a_name && (folder->mode & S_ISGID) != 0) {
    inode->group = folder->group;
    if (S_ISDIR(inode->mode)) inode->mode |= S_ISGID;
  }
  if (const i64 error = folder->add(name(), inode)) return error;
  inode->awaits_a_name = false;
  found = inode;
  note_created(*this);
  return 0;
}

}  // namespace farseal::kernel
