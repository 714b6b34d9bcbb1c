#include "unikernel/syscalls/subject.h"

#include "unikernel/files/descriptors.h"
#include "unikernel/shares/shared_folder.h"

namespace farseal::kernel {

Subject Subject::of_descriptor(int descriptor) {
  const Ref<File> file = find_file(descriptor);
  return file ? Subject{0, file->inode(), file, file->opened_as} : Subject{-EBADF};
}

Subject Subject::of_open_file(int descriptor) {
  const Subject subject = of_descriptor(descriptor);
  return subject.file && (subject.file->flags & O_PATH) != 0 ? Subject{-EBADF} : subject;
}

Subject Subject::of_path(int start, u64 address, int flags, int other_flags) {
  if ((flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | other_flags)) != 0) return {-EINVAL};
  Path path(start, address);
  if (path.error() == 0 && path.text().empty() && (flags & AT_EMPTY_PATH) != 0)
    return start == AT_FDCWD ? Subject{0, working_folder().get()} : of_descriptor(start);
  const i64 result = path.find((flags & AT_SYMLINK_NOFOLLOW) != 0 ? Links::not_last : Links::follow);
  return of_walk(path, result);
}

Subject Subject::of_walk(const Walk& walk, i64 result) {
  if (result != 0) return {result};
  return {0,
          walk.found,
          {},
          name_for_events(walk),
          walk.has_own_name() && share_a_file_system(*walk.folder, *walk.found)};
}

}  // namespace farseal::kernel
