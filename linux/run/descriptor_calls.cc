// The calls that give the program a pagemap or an io_uring, and its reads of a pagemap.
//
// A filter cannot tell one file from another. So when a process opens a pagemap, it is given a further filter
// that stops the calls on that descriptor's number.
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <climits>

#include "base/posix/error.h"
#include "linux/run/filter.h"
#include "linux/run/pagemap.h"
#include "linux/run/proc.h"
#include "linux/run/supervisor.h"

namespace farseal::run {
namespace {

// Linux limits a process's filters, and runs them all at each read.
constexpr size_t most_filters = 64;

std::string read_path(FaultServer& server, Space& space, u64 address) {
  std::string path;
  for (std::array<char, 256> piece{}; path.size() < PATH_MAX;) {
    const u64 from = address + path.size();
    const size_t bytes = std::min<size_t>(piece.size(), page_bytes - from % page_bytes);
    if (!server.read(space, from, piece.data(), bytes)) break;
    const size_t length = strnlen(piece.data(), bytes);
    path.append(piece.data(), length);
    if (length < bytes) break;
  }
  return path;
}

// False only if the kernel's cache of names shows that there is no link on the way. To ask a file system
// could be to wait for one of the job's own processes.
bool may_follow_link(pid_t tid, int folder, const std::string& name) {
  const bool is_absolute = name.starts_with('/');
  const char* usual_start = is_absolute ? "root" : "cwd";
  const std::string start_name =
      is_absolute || folder == AT_FDCWD ? usual_start : "fd/" + std::to_string(folder);
  const posix::Descriptor start(open(proc_path(tid, start_name).c_str(), O_PATH | O_CLOEXEC));
  const u64 bounds = is_absolute ? RESOLVE_IN_ROOT : RESOLVE_BENEATH;
  const open_how how{O_PATH | O_CLOEXEC, 0, RESOLVE_CACHED | RESOLVE_NO_SYMLINKS | bounds};
  const posix::Descriptor found(
      static_cast<int>(syscall(SYS_openat2, start.get(), name.c_str(), &how, sizeof(how))));
  return found.get() < 0 && errno != ENOENT;
}

// Not the thread, since its pagemap outlives it.
std::optional<pid_t> process_named_by_pagemap(std::string_view target) {
  const auto take_last = [&] {
    const size_t slash = target.rfind('/');
    return std::exchange(target, target.substr(0, slash)).substr(slash + 1);
  };
  if (const std::string_view name = take_last(); name != "pagemap" && name != "pagemap (deleted)")
    return std::nullopt;
  std::string_view number = take_last();
  if (target.ends_with("/task")) {
    take_last();
    number = take_last();
  }
  return static_cast<pid_t>(std::strtol(number.data(), nullptr, 10));  // NOLINT: a slash ends it
}

}  // namespace

void Supervisor::on_open(Call& call) {
  const size_t path = call.number() == SYS_open ? 0 : 1;
  const std::string name = read_path(server_, call.space, call[path]);
  const int folder = call.number() == SYS_open ? AT_FDCWD : static_cast<int>(call[0]);
  const bool may_be_pagemap = name.ends_with("pagemap") ||
                              call.number() == SYS_openat2 ||  // it has its own rules
                              may_follow_link(call.tracee.tid, folder, name);
  may_be_pagemap ? call.tracee.resume_until_call() : call.tracee.resume();
}

// Null unless the descriptor is the pagemap of one of the job's processes.
Space* Supervisor::pagemap_owner(pid_t tid, u64 descriptor) {
  const TheirDescriptor file(tid, descriptor);
  const std::optional<pid_t> named = process_named_by_pagemap(file.target());
  struct stat theirs {};
  struct stat ours {};
  if (!named || stat(file.path().c_str(), &theirs) != 0) return nullptr;
  if (stat("/proc/self", &ours) == 0 && ours.st_dev == theirs.st_dev) {
    const auto found = threads_.find(*named);
    return found != threads_.end() ? found->second.space : nullptr;
  }
  // Another mount of /proc numbers processes as the reader's pid namespace does.
  struct statfs system {};
  if (statfs(file.path().c_str(), &system) != 0 || system.f_type != PROC_SUPER_MAGIC) return nullptr;
  const std::string readers_namespace = proc_link(tid, "ns/pid");
  for (const auto& [other, thread] : threads_) {
    if (innermost_id(other) == *named && proc_link(other, "ns/pid") == readers_namespace) return thread.space;
  }
  return nullptr;
}

// The descriptor's number was a pagemap's once, and may be anything now.
void Supervisor::on_descriptor_call(Call& call) {
  const Space* owner = pagemap_owner(call.tracee.tid, call[0]);
  if (owner == nullptr) return call.tracee.resume();
  if (call.number() != SYS_ioctl) return call.tracee.resume_until_call();
  if (owner->is_dead() || !owner->has_agent()) return call.tracee.resume();
  const std::string path = proc_path(owner->agent_pid(), "pagemap");
  const posix::Descriptor pagemap =
      is_forbidden(owner->agent_pid(), "pagemap")
          ? TheirDescriptor(call.tracee.tid, call[0]).copy()
          : posix::Descriptor(posix::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open ", path));
  const std::optional<i64> result = scan_pagemap(server_, *owner, pagemap.get(), call.space, call[2]);
  result ? answer(call, *result) : call.tracee.resume();
}

void Supervisor::on_return(Call call) {
  const auto result = static_cast<i64>(call.registers.rax);
  switch (result < 0 ? 0xffff'ffff : call.number()) {
    case SYS_open:
    case SYS_openat:
    case SYS_openat2:
    case SYS_dup:
    case SYS_dup2:
    case SYS_dup3:
    case SYS_fcntl:
      if (pagemap_owner(call.tracee.tid, result) != nullptr) follow_pagemap(call, result);
      break;
    case SYS_read:
    case SYS_pread64:
    case SYS_readv:
    case SYS_preadv:
    case SYS_preadv2:
      correct_pagemap_read(call, result);
      break;
    case SYS_mincore:
      correct_mincore(server_, call.space, call.space.range_of(call[0], call[1]), call[2]);
      break;
    default:
      break;
  }
  call.tracee.resume();
}

void Supervisor::follow_pagemap(Call& call, u32 descriptor) {
  std::set<u32>& followed = *call.thread.followed_descriptors;
  if (followed.contains(descriptor) || followed.contains(every_descriptor)) return;
  const u32 covered = followed.size() < most_filters ? descriptor : every_descriptor;
  const std::vector<sock_filter> code = pagemap_filter(covered);
  const u64 site = call.space.agent_mapping();
  const u64 header_address = site + Agent::spare_offset;
  const u64 code_address = header_address + sizeof(sock_fprog);
  const sock_fprog header{static_cast<u16>(code.size()), reinterpret_cast<sock_filter*>(code_address)};
  const bool is_placed = call.space.write(header_address, &header, sizeof(header)) &&
                         call.space.write(code_address, code.data(), code.size() * sizeof(sock_filter));

  Borrowed thread(call.tracee, waiter_, serving_);
  constexpr u64 flags = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
  const i64 result =
      is_placed ? thread.call(site, SYS_seccomp, {SECCOMP_SET_MODE_FILTER, flags, header_address}) : -EFAULT;
  if (result != 0) thread.call(site, SYS_close, {descriptor});
  thread.give_back();
  if (result == 0) return void(followed.insert(covered));
  warn_once(result == -EACCES ? "pagemap, which Farseal can correct only with CAP_SYS_ADMIN or no_new_privs"
                              : "pagemap, since its own seccomp filters leave no way to correct it");
  call.registers.rax = -EACCES;
  call.tracee.set_registers(call.registers);
}

void Supervisor::correct_pagemap_read(Call& call, u64 bytes) {
  const Space* owner = pagemap_owner(call.tracee.tid, call[0]);
  if (owner == nullptr) return;
  u64 offset = call[3];
  if (call.number() == SYS_read || call.number() == SYS_readv || offset == ~u64{0}) {
    const std::string facts = TheirDescriptor(call.tracee.tid, call[0]).info();
    offset = std::strtoull(proc_field(facts, "pos:").c_str(), nullptr, 10) - bytes;
  }
  const bool has_list = call.number() != SYS_read && call.number() != SYS_pread64;
  iovec piece{reinterpret_cast<void*>(call[1]), bytes};
  for (u64 done = 0, index = 0; done < bytes; done += piece.iov_len, ++index) {
    if (has_list && (index == call[2] ||
                     !server_.read(call.space, call[1] + index * sizeof(iovec), &piece, sizeof(piece))))
      return;
    correct_pagemap_entries(server_, *owner, offset + done, call.space, reinterpret_cast<u64>(piece.iov_base),
                            std::min<u64>(piece.iov_len, bytes - done));
  }
}

bool Supervisor::is_ring(pid_t tid, u64 descriptor) {
  return TheirDescriptor(tid, descriptor).target() == "anon_inode:[io_uring]";
}

// For a call that makes a ring, or maps one that was made elsewhere. False if the call has been refused.
bool Supervisor::allow_io_uring(Call& call) {
  if (!kernel_.can_move) {
    refuse(call, ENOSYS, "io_uring, which is safe with far memory only from Linux 6.8");
    return false;
  }
  Space& space = call.space;
  if (space.hears_removals()) return true;
  stop_other_threads(call.tracee, space);  // for a moment, an absent page would read as zeros
  try {
    if (!server_.start_hearing_removals(space)) {
      refuse(call, ENOSYS,
             "io_uring, which needs /dev/userfaultfd in a process that has dropped its privilege (in Docker, "
             "--device /dev/userfaultfd)");
      return false;
    }
  } catch (const Agent::Dead&) {
    space.lose_agent(false);
    throw Gone{};
  }
  for (const pid_t tid : space.threads) {
    if (std::optional<Tripwire>& tripwire = threads_[tid].tripwire) tripwire.emplace(tid, space.faults());
  }
  return true;
}

}  // namespace farseal::run
