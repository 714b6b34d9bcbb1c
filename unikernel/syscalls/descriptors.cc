// Making, copying, changing and closing descriptors.
#include "unikernel/files/descriptors.h"

#include <asm/ioctls.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#include <climits>

#include "unikernel/files/event_files.h"
#include "unikernel/files/fifo.h"
#include "unikernel/files/inotify.h"
#include "unikernel/files/locks.h"
#include "unikernel/files/permissions.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/process/threads.h"
#include "unikernel/syscalls/path.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

i64 add_seals(File& file, u32 added) {
  constexpr u32 known = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;
  if (!file.can_write()) return -EPERM;
  RegularFile* regular = as_regular_file(file.inode());
  if ((added & ~known) != 0 || regular == nullptr) return -EINVAL;
  const Turn turn(regular->writing);
  if ((regular->seals & F_SEAL_SEAL) != 0) return -EPERM;
  const auto can_write_it = [=](const Region& view) {
    return view.file == &regular->pages && view.shared && view.may_write;
  };
  if ((added & F_SEAL_WRITE) != 0 && std::ranges::any_of(regions().all(), can_write_it)) return -EBUSY;
  regular->seals |= added;
  return 0;
}

bool works_on_a_mere_path(int command) {
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC || command == F_GETFD || command == F_SETFD ||
         command == F_GETFL;
}

// Closing a descriptor ends the process's locks on its file, so none may come of a wait that outlasted it.
i64 lock_for_process(int descriptor, File& file, int command, u64 address) {
  const i64 error = lock_records(file, command, address);
  if (error != 0 || find_file(descriptor).get() == &file) return error;
  release_process_locks(file);
  return -EBADF;
}

i64 control(int descriptor, File& file, int command, u64 argument) {
  constexpr int changeable = O_APPEND | O_NONBLOCK | O_NOATIME | O_DIRECT;
  const auto number = static_cast<u32>(argument);
  if ((file.flags & O_PATH) != 0 && !works_on_a_mere_path(command)) return -EBADF;
  switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      return number < descriptor_limit() ? add_descriptor(&file, command == F_DUPFD_CLOEXEC, number)
                                         : -EINVAL;
    case F_GETFD:
      return closes_on_exec(descriptor) ? FD_CLOEXEC : 0;
    case F_SETFD:
      closes_on_exec(descriptor) = (number & FD_CLOEXEC) != 0;
      return 0;
    case F_GETFL:
      return file.flags;
    case F_SETFL:
      if ((number & O_ASYNC) != 0) return -EINVAL;
      if ((number & ~file.flags & O_NOATIME) != 0 && file.inode() != nullptr && !is_owner(*file.inode()))
        return -EPERM;
      if ((number & O_DIRECT) != 0 && file.kind != File::Kind::regular && file.kind != File::Kind::pipe)
        return -EINVAL;
      file.flags = (file.flags & ~changeable) | static_cast<int>(number & changeable);
      return 0;
    case F_SETLK:
    case F_SETLKW:
      return lock_for_process(descriptor, file, command, argument);
    case F_GETLK:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
      return lock_records(file, command, argument);
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ:
      if (fifo_of(file) == nullptr) return -EBADF;
      return command == F_SETPIPE_SZ ? fifo_of(file)->set_capacity(number)
                                     : static_cast<i64>(fifo_of(file)->capacity());
    case F_ADD_SEALS:
      return add_seals(file, number);
    case F_GET_SEALS: {
      const RegularFile* regular = as_regular_file(file.inode());
      return regular != nullptr ? i64{regular->seals} : -EINVAL;
    }
    case F_GETOWN:  // nobody gets signals for it
    case F_GETSIG:
      return 0;
    case F_GETLEASE:
      return F_UNLCK;
    default:
      return -EINVAL;
  }
}

i64 ioctl(int descriptor, File& file, u32 request, u64 address) {
  if ((file.flags & O_PATH) != 0) return -EBADF;
  if (request == FIOCLEX || request == FIONCLEX)
    return control(descriptor, file, F_SETFD, request == FIOCLEX ? FD_CLOEXEC : 0);
  if (request == FIOASYNC) {  // it can only stay off
    const std::optional<int> wanted = read_program<int>(address);
    return !wanted ? -EFAULT : *wanted != 0 ? -ENOTTY : 0;
  }
  if (request == FIONBIO) {
    const std::optional<int> wanted = read_program<int>(address);
    if (wanted) file.flags = (file.flags & ~O_NONBLOCK) | (*wanted != 0 ? O_NONBLOCK : 0);
    return wanted ? 0 : -EFAULT;
  }
  if (const std::optional<u64> unread = request == FIONREAD ? file.unread_bytes() : std::nullopt)
    return reply_with(address, static_cast<int>(std::min<u64>(*unread, INT_MAX)));
  return file.control(request, address);
}

i64 close_range(u32 first, u32 last, int flags) {
  constexpr int only_mark = 4;
  constexpr int unshare = 2;  // which a single thread's table is already
  if (all_threads().size() == 1) flags &= ~unshare;
  if (first > last || (flags & ~only_mark) != 0) return -EINVAL;
  for (u32 number = first; number <= last && number < descriptor_end(); ++number) {
    const auto descriptor = static_cast<int>(number);
    if (flags == only_mark) closes_on_exec(descriptor) = true;
    if (flags != only_mark) close_descriptor(descriptor);
  }
  return 0;
}

i64 open_counter(u32 count, int flags) {
  if ((flags & ~(EFD_SEMAPHORE | O_NONBLOCK | O_CLOEXEC)) != 0) return -EINVAL;
  return add_descriptor(new EventCounter(O_RDWR | (flags & O_NONBLOCK), count, (flags & EFD_SEMAPHORE) != 0),
                        (flags & O_CLOEXEC) != 0);
}

i64 open_memory_file(u64 name_address, int flags) {
  Buffer name("memfd:");
  if ((flags & ~(MFD_CLOEXEC | MFD_ALLOW_SEALING)) != 0) return -EINVAL;
  if (const i64 error = append_string(name, name_address, NAME_MAX))
    return error == -ENAMETOOLONG ? -EINVAL : error;
  const Ref<RegularFile> regular = RegularFile::create(0777);
  const Ref<File> file = regular ? regular->open(O_RDWR) : nullptr;
  if (!file) return -ENOMEM;
  if ((flags & MFD_ALLOW_SEALING) != 0) regular->seals = 0;
  regular->name.print("/", name.text());
  file->opened_as = OpenedName::create(*regular, nullptr, name.text(), true);
  return add_descriptor(file, (flags & MFD_CLOEXEC) != 0);
}

i64 watch_path(int descriptor, Path path, u32 mask) {
  const Ref<File> queue = find_usable_file(descriptor);
  if (const i64 error = check_watch(queue.get(), mask)) return error;
  if (const i64 error = path.find((mask & IN_DONT_FOLLOW) != 0 ? Links::not_last : Links::follow))
    return error;
  if ((mask & IN_ONLYDIR) != 0 && !S_ISDIR(path.found->mode)) return -ENOTDIR;
  return may_access(*path.found, R_OK) ? add_watch(*queue, *path.found, mask) : -EACCES;
}

}  // namespace

Outcome descriptor_syscall(const Syscall& call) {
  const int descriptor = call.integer(0);
  const auto on_file = [&](auto action) -> i64 {
    const Ref<File> file = find_file(descriptor);
    return file ? action(*file) : -EBADF;
  };
  switch (call.number) {
    case __NR_close:
      return close_descriptor(descriptor);
    case __NR_close_range:
      return close_range(descriptor, call.integer(1), call.integer(2));
    case __NR_dup:
      return on_file([](File& file) { return add_descriptor(&file, false); });
    case __NR_dup2:
      return on_file([&](File& file) {
        return call.integer(1) == descriptor ? descriptor : replace_descriptor(call.integer(1), &file, false);
      });
    case __NR_dup3:
      if (call.integer(1) == descriptor || (call.integer(2) & ~O_CLOEXEC) != 0) return -EINVAL;
      return on_file(
          [&](File& file) { return replace_descriptor(call.integer(1), &file, call.integer(2) != 0); });
    case __NR_fcntl:
      return on_file([&](File& file) { return control(descriptor, file, call.integer(1), call[2]); });
    case __NR_ioctl:
      return on_file([&](File& file) { return ioctl(descriptor, file, call.integer(1), call[2]); });
    case __NR_flock:
      return on_file([&](File& file) { return lock_whole_file(file, call.integer(1)); });
    case __NR_pipe:
      return open_pipe(call[0], 0);
    case __NR_pipe2:
      return open_pipe(call[0], call.integer(1));
    case __NR_eventfd:
      return open_counter(call.integer(0), 0);
    case __NR_eventfd2:
      return open_counter(call.integer(0), call.integer(1));
    case __NR_inotify_init:
      return open_inotify(0);
    case __NR_inotify_init1:
      return open_inotify(call.integer(0));
    case __NR_inotify_add_watch:
      return watch_path(descriptor, Path(call[1]), call.integer(2));
    case __NR_inotify_rm_watch:
      return remove_watch(find_usable_file(descriptor).get(), call.integer(1));
    case __NR_memfd_create:
      return open_memory_file(call[0], call.integer(1));
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
