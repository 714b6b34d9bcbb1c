#include "cli/native/share_operations.h"

#include <fcntl.h>
#include <sys/statfs.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>

#include "cli/native/share_contents.h"

namespace farseal::cli {
namespace {

using Operation = launch::ShareOperation;

// One step down, and no other way.
const char* single_name(const launch::ShareName& name) {
  const std::string_view text(name.data(), strnlen(name.data(), name.size()));
  require(!text.empty() && text.size() < name.size() && text != "." && text != ".." &&
              text.find('/') == std::string_view::npos,
          EINVAL);
  return name.data();
}

// On a folder, S_ISGID only passes on its group.
u32 harmless_mode(u32 mode, bool is_folder) {
  require(is_folder || (mode & (S_ISUID | S_ISGID)) == 0, EPERM);
  return mode & 07777;
}

bool changes_something(const launch::ShareRequest& request) {
  switch (request.operation) {
    case Operation::open:
      return (request.flags & O_ACCMODE) != O_RDONLY;
    case Operation::check_access:
      return (request.mode & W_OK) != 0;
    case Operation::look_up:
    case Operation::descend:
    case Operation::locate:
    case Operation::describe:
    case Operation::describe_file_system:
    case Operation::sync_file_system:
    case Operation::list:
    case Operation::read:
    case Operation::seek:
    case Operation::sync:
    case Operation::lock_file:
    case Operation::lock_range:
    case Operation::test_range:
      return false;
    default:
      return true;
  }
}

}  // namespace

class ShareOperations::Call : CallOnHandle {
 public:
  Call(ShareOperations& operations, const launch::ShareRequest& request, Data data, launch::ShareReply& reply)
      : CallOnHandle(request, data, reply), operations_(operations), handles_(operations.handles_) {}

  i64 run() {
    if (request_.operation == Operation::close_only) return 0;
    if (request_.operation == Operation::mount) return mount();
    subject_ = handles_.find(request_.handle);
    require(!subject_->share.is_read_only || !changes_something(request_), EROFS);
    if (request_.operation == Operation::describe) {
      reply_.status = subject_->status();
      return 0;
    }
    // An open file stays open wherever it goes, and can do only what it was opened for.
    const bool uses_contents =
        request_.operation >= Operation::list || request_.operation == Operation::resize;
    if (!subject_->is_open || !uses_contents || is(S_IFDIR)) subject_->require_inside();
    return uses_contents ? on_contents() : on_names();
  }

 private:
  i64 on_names() {
    const int file = subject_->get();
    switch (request_.operation) {
      case Operation::look_up:
        handles_.require_room();
        return tell_of(look_up());
      case Operation::descend:
        return descend();
      case Operation::locate:
        return std::ranges::copy(subject_->require_inside(), data_.begin()).out - data_.begin();
      case Operation::describe_file_system: {
        struct statfs system {};
        or_refuse(fstatfs(file, &system));
        return put(system);
      }
      case Operation::check_access:
        return or_refuse(access(subject_->path().c_str(), static_cast<int>(request_.mode)));
      case Operation::open:
        handles_.require_room();
        return handles_.add(reopen(request_.flags & O_ACCMODE));
      case Operation::create:
        return create();
      case Operation::make_folder:
        handles_.require_room();
        or_refuse(mkdirat(file, name(), harmless_mode(request_.mode, true)));
        return tell_of(unmasked(look_up(), S_IFDIR));
      case Operation::make_link: {
        handles_.require_room();
        const std::string target(reinterpret_cast<const char*>(data_.data()), length());
        or_refuse(symlinkat(target.c_str(), file, name()));
        return tell_of(look_up());
      }
      case Operation::link: {
        const Handle linked = other();
        return or_refuse(linkat(AT_FDCWD, linked->path().c_str(), file, name(), AT_SYMLINK_FOLLOW));
      }
      case Operation::remove:
        return or_refuse(unlinkat(file, name(), request_.flags & AT_REMOVEDIR));
      case Operation::rename:
        require((request_.flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) == 0, EINVAL);
        return or_refuse(
            renameat2(file, name(), other()->get(), single_name(request_.other_name), request_.flags));
      case Operation::change_mode:
        require(is(S_IFREG) || is(S_IFDIR), EPERM);
        return or_refuse(chmod(subject_->path().c_str(), harmless_mode(request_.mode, is(S_IFDIR))));
      case Operation::change_times:
        require(is(S_IFREG) || is(S_IFDIR) || is(S_IFLNK), EPERM);
        return or_refuse(utimensat(AT_FDCWD, subject_->path().c_str(), request_.times.data(), 0));
      case Operation::sync_file_system:
        return or_refuse(syncfs(subject_->is_open ? file : reopen(O_RDONLY)->get()));
      default:
        throw Refusal{EINVAL};
    }
  }

  i64 mount() {
    require(request_.handle < operations_.shares_.size(), ENOENT);
    handles_.require_room();
    const Share& share = operations_.shares_[request_.handle];
    std::memcpy(data_.data(), share.place.c_str(), share.place.size() + 1);
    return tell_of(
        std::make_shared<ShareHandle>(share, or_refuse(fcntl(share.top.get(), F_DUPFD_CLOEXEC, 0)), false));
  }

  Handle open_at(int folder, const char* path, int flags, u32 mode = 0) const {
    return std::make_shared<ShareHandle>(subject_->share,
                                         or_refuse(openat(folder, path, flags | O_CLOEXEC | O_NOCTTY, mode)),
                                         (flags & O_PATH) == 0);
  }

  // O_PATH opens nothing, so a device or a FIFO is not disturbed.
  Handle look_up(const ShareHandle& folder, const char* step) const {
    const Handle found = open_at(folder.get(), step, O_PATH | O_NOFOLLOW);
    require(found->first_status.st_dev == folder.first_status.st_dev || holds_plain_files(found->get()),
            EACCES);
    return found;
  }
  Handle look_up() const { return look_up(*subject_, name()); }

  i64 descend() {
    std::array<launch::ShareName, launch::longest_descent> steps{};
    require(request_.length <= steps.size(), EINVAL);
    std::memcpy(steps.data(), data_.data(), request_.length * sizeof(steps[0]));
    size_t count = 0;
    try {
      for (Handle folder = subject_; count < request_.length; ++count) {
        handles_.require_room();
        folder = look_up(*folder, single_name(steps[count]));
        if (!S_ISDIR(folder->first_status.st_mode)) break;
        const launch::FoundFolder found{handles_.add(folder), folder->first_status};
        std::memcpy(&data_[count * sizeof(found)], &found, sizeof(found));
      }
    } catch (const Refusal&) {
      // The guest hears why when it looks that name up by itself.
    }
    return static_cast<i64>(count);
  }

  Handle reopen(int access_mode) const {
    require(is(S_IFREG) || is(S_IFDIR), EACCES);
    return open_at(AT_FDCWD, subject_->path().c_str(), access_mode);
  }

  // O_EXCL follows no link, and opens nothing that was there.
  i64 create() {
    handles_.require_room();
    const bool is_nameless = (request_.flags & O_TMPFILE) == O_TMPFILE;
    const int flags = is_nameless ? request_.flags & (O_TMPFILE | O_EXCL) : O_CREAT | O_EXCL;
    const Handle opened =
        unmasked(open_at(subject_->get(), is_nameless ? "." : name(), flags | (request_.flags & O_ACCMODE),
                         harmless_mode(request_.mode, false)),
                 S_IFREG);
    const i64 named = tell_of(open_at(AT_FDCWD, opened->path().c_str(), O_PATH));
    reply_.opened = handles_.add(opened);
    return named;
  }

  // The guest's umask starts as ours, and the program may since have allowed more. A file system without
  // modes refuses that, and the file is still good.
  Handle unmasked(const Handle& made, u32 type) const {
    const u32 masked = request_.mode & operations_.creation_mask_;
    const u32 mode = made->first_status.st_mode;
    if (masked != 0 && (mode & S_IFMT) == type) chmod(made->path().c_str(), (mode | masked) & 07777);
    return made;
  }

  i64 tell_of(const Handle& handle) {
    reply_.status = handle->status();
    if (S_ISLNK(reply_.status.st_mode))
      reply_.offset =
          or_refuse(readlinkat(handle->get(), "", reinterpret_cast<char*>(data_.data()), PATH_MAX));
    return handles_.add(handle);
  }

  // Another share may be read-only, so nothing passes between two.
  Handle other() const {
    const Handle handle = handles_.find(request_.other);
    require(&handle->share == &subject_->share, EXDEV);
    handle->require_inside();
    return handle;
  }

  const char* name() const { return single_name(request_.name); }
  ShareOperations& operations_;
  ShareHandles& handles_;
};

launch::ShareReply ShareOperations::serve(const launch::ShareRequest& request, Data data) {
  launch::ShareReply reply{};
  try {
    require(request.closing_count <= request.closing.size(), EINVAL);
    for (const u32 number : std::span(request.closing).first(request.closing_count)) handles_.close(number);
    reply.result = Call(*this, request, data, reply).run();
  } catch (const Refusal& refusal) {
    reply.result = -refusal.error;
  } catch (const std::bad_alloc&) {
    reply.result = -ENOMEM;
  }
  return reply;
}

}  // namespace farseal::cli
