#include "unikernel/files/root.h"

#include "unikernel/files/lost_writes.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/shares/shares.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

void add_entry(const Payload& payload, const Payload::Entry& entry) {
  const std::string_view path = payload.text(entry.path_offset, entry.path_bytes);
  const std::string_view data = payload.text(entry.data_offset, entry.data_bytes);
  const u32 permissions = entry.mode & 07777;
  Ref<Inode> inode;
  if (S_ISDIR(entry.mode)) inode = new Folder(permissions);
  if (S_ISLNK(entry.mode)) inode = new SymbolicLink(data);
  if (S_ISREG(entry.mode)) inode = RegularFile::create(permissions, bytes_in(data)).get();
  Walk walk;
  if (walk.find_place(AT_FDCWD, path) != 0 || (!walk.found && walk.create(inode) != 0))
    stop(Text("cannot unpack ", path, ": the image is damaged, or the kernel's RAM is short"));
  walk.found->modified = {entry.modified, 0};
  if (entry.flags == Payload::Entry::scratch_flag) walk.found->origin = Inode::Origin::scratch;
  if (entry.flags == Payload::Entry::protected_flag) walk.found->origin = Inode::Origin::packed;
}

void provide_scratch_folder(std::string_view path) {
  provide(path, new Folder(01777));
  if (Walk walk; walk.find(AT_FDCWD, path) == 0 && S_ISDIR(walk.found->mode))
    walk.found->origin = Inode::Origin::scratch;
}

}  // namespace

void fill_file_system(const Payload& payload) {
  start_paths();
  for (const Payload::Entry& entry : payload.entries()) add_entry(payload, entry);
  provide_scratch_folder("/tmp");
  provide_scratch_folder("/dev/shm");
  provide("/var/tmp", new Folder(01777));
  provide("/root", new Folder(0700));
  provide_devices();
  provide_system_files();
  note_provided_files();
  mount_shares();
}

void close_file_system() {
  close_shares();
  report_vanishing_files();
}

void provide(std::string_view path, const Ref<Inode>& inode) {
  Walk walk;
  for (size_t slash = path.find('/', 1); slash != std::string_view::npos; slash = path.find('/', slash + 1)) {
    if (walk.find_place(AT_FDCWD, prefix_of(path, slash)) == 0 && !walk.found) walk.create(new Folder(0755));
  }
  if (walk.find_place(AT_FDCWD, path) == 0 && walk.create(inode) == -ENOSPC)
    stop(Text("the kernel has too little RAM to start"));
}

}  // namespace farseal::kernel
