#include "linux/run/proc.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <array>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "base/posix/descriptor.h"
#include "base/posix/error.h"

namespace farseal::run {
namespace {

void require_gone(int error, const std::string& path) {
  if (error != ENOENT && error != ESRCH) posix::fail("cannot read ", path, ": ", std::strerror(error));
}

}  // namespace

void require_own_proc() {
  std::error_code missing;
  if (std::filesystem::read_symlink("/proc/self", missing) != std::to_string(getpid()))
    posix::fail(
        "`farseal run` needs its own pid namespace's /proc; mount that, as unshare --mount-proc does");
}

std::string proc_path(pid_t tid, const std::string& file) {
  return "/proc/" + std::to_string(tid) + "/" + file;
}

std::string proc_text(pid_t tid, const std::string& file) {
  const std::string path = proc_path(tid, file);
  const posix::Descriptor opened(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, page_bytes> piece;  // NOLINT: filled below
  while (opened.get() >= 0) {
    const ssize_t got = read(opened.get(), piece.data(), piece.size());
    if (got == 0) return text;
    if (got < 0) break;
    text.append(piece.data(), got);
  }
  require_gone(errno, path);
  return {};
}

std::string proc_link(pid_t tid, const std::string& file) {
  std::error_code error;
  std::string target = std::filesystem::read_symlink(proc_path(tid, file), error);
  if (error && error != std::errc::filename_too_long) require_gone(error.value(), proc_path(tid, file));
  return target;
}

std::vector<pid_t> threads_beside(pid_t tid) {
  std::vector<pid_t> found;
  std::error_code error;
  for (std::filesystem::directory_iterator at(proc_path(tid, "task"), error), end; !error && at != end;
       at.increment(error))
    found.push_back(std::stoi(at->path().filename()));
  if (error) require_gone(error.value(), proc_path(tid, "task"));
  return found;
}

bool is_forbidden(pid_t tid, const std::string& file) {
  return faccessat(AT_FDCWD, proc_path(tid, file).c_str(), R_OK, AT_EACCESS) != 0 && errno == EACCES;
}

TheirDescriptor::TheirDescriptor(pid_t tid, u32 number) : holder_(tid), number_(number) {
  std::error_code error;
  target_ = std::filesystem::read_symlink(path(), error);
  if (!error) return;
  if (error == std::errc::permission_denied) {
    copy_ = copy();
    if (copy_.get() < 0) return;
    holder_ = getpid();
    number_ = copy_.get();
  }
  target_ = proc_link(holder_, "fd/" + std::to_string(number_));
}

posix::Descriptor TheirDescriptor::copy() const {
  constexpr int of_thread = O_EXCL;  // PIDFD_THREAD, from Linux 6.9
  long opened = syscall(SYS_pidfd_open, holder_, of_thread);
  if (opened < 0 && errno == EINVAL) opened = syscall(SYS_pidfd_open, process_of(holder_), 0);
  const posix::Descriptor handle(static_cast<int>(opened));
  posix::Descriptor taken(opened < 0 ? -1 : static_cast<int>(syscall(SYS_pidfd_getfd, opened, number_, 0)));
  if (const int error = errno; taken.get() < 0 && error != EBADF && run_state(holder_) != 'X')
    require_gone(error, path());
  return taken;
}

std::string proc_field(const std::string& text, const std::string& label) {
  const size_t line = text.starts_with(label) ? 0 : text.find("\n" + label);
  if (line == std::string::npos) return {};
  const size_t start = text.find(label, line) + label.size();
  return text.substr(start, text.find('\n', start) - start);
}

std::vector<std::string> stat_fields(pid_t tid) {
  const std::string line = proc_text(tid, "stat");
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  return {std::istream_iterator<std::string>(after_name), {}};
}

char run_state(pid_t tid) {
  const std::vector<std::string> fields = stat_fields(tid);
  return fields.empty() ? 'X' : fields[0][0];
}

bool waits_for_page(pid_t tid) { return proc_text(tid, "wchan").starts_with("handle_userfault"); }

pid_t process_of(pid_t tid) {
  return static_cast<pid_t>(std::strtol(proc_field(proc_text(tid, "status"), "Tgid:").c_str(), nullptr, 10));
}

pid_t innermost_id(pid_t tid) {
  const std::string ids = proc_field(proc_text(tid, "status"), "NSpid:");
  return ids.empty() ? tid : std::stoi(ids.substr(ids.rfind('\t')));
}

std::vector<KernelMapping> mappings_of(pid_t tid) {
  std::vector<KernelMapping> found;
  std::istringstream lines(proc_text(tid, "smaps"));
  for (std::string line; std::getline(lines, line);) {
    char* dash = nullptr;
    const u64 start = std::strtoull(line.c_str(), &dash, 16);
    if (*dash == '-') found.push_back({start, std::strtoull(dash + 1, nullptr, 16), {}});
    if (line.starts_with("VmFlags:")) found.back().flags = line.substr(line.find(':'));
  }
  return found;
}

}  // namespace farseal::run
