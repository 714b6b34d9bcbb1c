// What a descriptor refers to. Everything in this folder needs the kernel lock.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <cerrno>

#include "unikernel/files/opened_name.h"
#include "unikernel/files/transfer.h"
#include "unikernel/machine/clock.h"
#include "unikernel/support/list.h"
#include "unikernel/support/ref.h"

namespace farseal::kernel {

class Epoll;
class HostHandle;
class Inode;
class Listing;

// Events are POLL flags, which epoll shares.
inline constexpr u32 readable = POLLIN | POLLRDNORM;
inline constexpr u32 writable = POLLOUT | POLLWRNORM;
inline constexpr u32 always_reported = POLLERR | POLLHUP;

class Watcher {
 public:
  // Some of these may just have happened. It must not sleep.
  virtual void notice(u32 events) = 0;
  // The file is about to be destroyed, and has unlisted it.
  virtual void lose_file() {}
  virtual const Epoll* owner() const { return nullptr; }

  Link<Watcher> link;

 protected:
  ~Watcher() = default;
};

using Watchers = List<Watcher>;
void notify(const Watchers& watchers, u32 events);

// Those of open()'s flags that an open file keeps.
constexpr int lasting_flags(int flags) {
  return flags & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_ASYNC | O_DIRECT | O_NOFOLLOW | O_NOATIME |
                  O_PATH | O_TMPFILE);
}

class File : public Counted {
 public:
  enum class Kind : u8 { other, regular, folder, pipe, socket, epoll, timer, signals };

  explicit File(int open_flags, Kind file_kind = Kind::other) : flags(open_flags), kind(file_kind) {}
  ~File() override;

  bool can_read() const { return (flags & O_PATH) == 0 && (flags & O_ACCMODE) % 2 == 0; }
  bool can_write() const {
    return (flags & O_PATH) == 0 && ((flags & O_ACCMODE) == O_WRONLY || (flags & O_ACCMODE) == O_RDWR);
  }

  // These return 0 or -errno, and leave their progress in the transfer. They may wait for pages and for the
  // host's disk, but for nothing else: -EAGAIN says that the watchers will hear when to try again, so nothing
  // may wait between the look and the return. A write that leaves bytes over has an error.
  virtual i64 read(Transfer& /*transfer*/) { return -EINVAL; }
  virtual i64 write(Transfer& /*transfer*/) { return -EINVAL; }

  // getdents(). What fits has been added, whatever it returns.
  virtual i64 list(Listing& /*listing*/) { return -ENOTDIR; }

  virtual u32 events() { return readable | writable; }
  virtual bool can_be_watched() const { return inode() == nullptr; }
  virtual i64 seek(i64 /*offset*/, int /*whence*/) { return -ESPIPE; }
  virtual i64 control(u32 /*request*/, u64 /*address*/) { return -ENOTTY; }
  virtual std::optional<u64> unread_bytes() { return std::nullopt; }
  virtual Inode* inode() const { return nullptr; }
  // Null unless it is open in a shared folder.
  virtual HostHandle* host_handle() const { return nullptr; }
  // For a file with no inode.
  virtual u32 type() const { return 0; }
  // How long a call may wait.
  virtual u64 patience_ns(bool /*writing*/) const { return never; }

  int flags;
  const Kind kind;
  bool holds_whole_file_lock = false;
  Watchers watchers;
  Ref<OpenedName> opened_as;  // null if no path led to it
};

// Wakes the current thread while it lives.
class Watch final : public Watcher {
 public:
  Watch(File& file, u32 events);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  File& file() const { return *file_; }

 private:
  void notice(u32 events) override;

  Ref<File> file_;
  u32 events_;
  struct Thread& thread_;
};

// Paces a call that gets -EAGAIN.
class Blocking {
 public:
  Blocking(File& file, bool writing, int message_flags = 0)
      : file_(file), writing_(writing), message_flags_(message_flags) {}

  // Returns 0 when it is worth trying again, or else the call's error.
  i64 wait();

 private:
  File& file_;
  bool writing_;
  int message_flags_;
  std::optional<u64> deadline_;
};

// Whole calls, which return a count or -errno.
i64 read_file(File& file, Transfer& transfer);
i64 write_file(File& file, Transfer& transfer);

}  // namespace farseal::kernel
