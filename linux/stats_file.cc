#include "linux/stats_file.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"
#include "base/posix/files.h"
#include "base/posix/log.h"
#include "base/posix/threads.h"
#include "launch/trace_file.h"

namespace farseal::linux_host {
namespace {

constinit SpinLock files_lock;
constinit LinkedQueue<StatsFile> files;

int open_to_write(const char* path) { return open(path, O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666); }

bool names_descriptor(const char* path) {
  const open_how how{O_PATH | O_CLOEXEC, 0, RESOLVE_NO_MAGICLINKS};
  const posix::Descriptor found(static_cast<int>(syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how))));
  return found.get() < 0 && errno == ELOOP;
}

[[gnu::destructor]] void write_at_exit() { StatsFile::write_all(); }

}  // namespace

StatsFile::StatsFile(const char* path, const launch::NodeStatus& status)
    : path_(std::filesystem::absolute(path)), status_(status), owner_(getpid()) {
  const posix::Descriptor file(posix::checked(open_to_write(path), "write statistics to ", path));
  posix::checked(fstat(file.get(), &opened_), "examine ", path);
  if (!S_ISREG(opened_.st_mode) || names_descriptor(path))
    kept_ =
        posix::checked(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "write statistics to ", path);
  const posix::SignalsBlocked quiet;
  const Locked locked(files_lock);
  files.push_back(*this);
}

StatsFile::~StatsFile() {
  write();
  const posix::SignalsBlocked quiet;
  const Locked locked(files_lock);
  files.sift([this](const StatsFile& file) { return &file == this; });
  if (is_ours(kept_)) close(kept_);
}

void StatsFile::write_all() {
  launch::TraceFile::flush_all();
  const TryLocked held(files_lock);  // a child of fork() may have inherited it locked
  if (!held) return;
  for (StatsFile* file = files.front(); file != nullptr; file = file->next) file->write();
}

bool StatsFile::is_ours(int descriptor) const {
  struct stat now {};
  return fstat(descriptor, &now) == 0 && now.st_dev == opened_.st_dev && now.st_ino == opened_.st_ino;
}

void StatsFile::write() {
  if (getpid() != owner_) return;
  // A stream cannot take its text back, so it gets only the first, and then its end.
  const bool is_stream = !S_ISREG(opened_.st_mode);
  const int kept = is_stream ? kept_.exchange(-1) : kept_.load();
  if (is_stream && kept < 0) return;
  const bool is_open = is_ours(kept);
  const posix::Descriptor reopened(is_open ? -1 : open_to_write(path_.c_str()));
  const auto json = status_.to_json();
  if (!posix::overwrite(is_open ? kept : reopened.get(), json.view()))
    posix::log("cannot write statistics to ", path_);
  if (is_stream && is_open) close(kept);
}

}  // namespace farseal::linux_host
