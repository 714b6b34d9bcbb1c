#include "linux/stats_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "posix/error.h"
#include "posix/files.h"
#include "posix/log.h"
#include "posix/threads.h"

namespace farseal::linux_host {
namespace {

constinit SpinLock files_lock;
constinit LinkedQueue<StatsFile> files;

[[gnu::destructor]] void write_at_exit() { StatsFile::write_all(); }

}  // namespace

StatsFile::StatsFile(const char* path, const launch::NodeStatus& status)
    : path_(std::filesystem::absolute(path)), status_(status), owner_(getpid()) {
  close(posix::checked(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666), "write statistics to ", path));
  const posix::SignalsBlocked quiet;
  const Locked locked(files_lock);
  files.push_back(*this);
}

StatsFile::~StatsFile() {
  write();
  const posix::SignalsBlocked quiet;
  const Locked locked(files_lock);
  files.sift([this](const StatsFile& file) { return &file == this; });
}

void StatsFile::write_all() {
  const TryLocked held(files_lock);  // a child of fork() may have inherited it locked
  if (!held) return;
  for (const StatsFile* file = files.front(); file != nullptr; file = file->next) file->write();
}

void StatsFile::write() const {
  if (getpid() != owner_) return;
  const auto json = status_.counters.to_json(name_of(status_.crypto_in_use));
  if (!posix::overwrite(path_.c_str(), json.view())) posix::log("cannot write statistics to ", path_);
}

}  // namespace farseal::linux_host
