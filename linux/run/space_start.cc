// Attaching to an address space after an exec or a fork: its userfaultfd, and its agent.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <sstream>

#include "base/posix/error.h"
#include "linux/descriptors.h"
#include "linux/run/filter.h"
#include "linux/run/proc.h"
#include "linux/run/sandbox.h"
#include "linux/run/space.h"

namespace farseal::run {
namespace {

constexpr u64 userfaultfd_flags = O_CLOEXEC | O_NONBLOCK;

u64 start_of_heap(pid_t pid) {
  constexpr size_t start_brk = 44;
  const std::vector<std::string> fields = stat_fields(pid);
  if (fields.empty()) throw Gone{};
  return std::stoull(fields.at(start_brk));
}

// Right after exec, these are the uninitialised data, which nothing has touched.
std::vector<std::pair<u64, u64>> nameless_mappings(pid_t pid) {
  std::vector<std::pair<u64, u64>> found;
  std::istringstream maps(proc_text(pid, "maps"));
  for (std::string line; std::getline(maps, line);) {
    char* dash = nullptr;
    const u64 start = std::strtoull(line.c_str(), &dash, 16);
    if (line.ends_with(" rw-p 00000000 00:00 0 "))
      found.emplace_back(start, std::strtoull(dash + 1, nullptr, 16));
  }
  return found;
}

std::string why_no_userfaultfd(const Kernel& kernel, i64 error) {
  if (error == EMFILE) return "its RLIMIT_NOFILE leaves no descriptor for a userfaultfd";
  const std::string cause =
      "it has dropped the privilege to create a userfaultfd, or filters that call, and ";
  if (kernel.device.get() < 0) return cause + advice_on_device(kernel.device_error);
  return cause + "to be given /dev/userfaultfd it must allow three descriptors, socketpair and recvmsg";
}

}  // namespace

void Space::attach(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile,
                   bool may_wait_for_agent) {
  const pid_t pid = thread.tracee().tid;
  if (proc_link(pid, "ns/pid_for_children") != proc_link(pid, "ns/pid")) {
    throw std::invalid_argument(
        "its children would be in another pid namespace; fork first, as unshare --fork does");
  }
  if (is_confined && proc_link(pid, "ns/time_for_children") != proc_link(pid, "ns/time")) {
    throw std::invalid_argument(
        "its children would be in another time namespace, which an exec does not enter on this kernel; fork "
        "first, as unshare --fork does");
  }
  const auto data = nameless_mappings(pid);
  u64 data_pages = 0;
  for (const auto& [start, end] : data) data_pages += (end - start) / page_bytes;
  heap_end = start_of_heap(pid);
  open_memory(pid);
  if (is_confined) thread.suspend_filters();
  mapping_ = Agent::map_into(thread);
  if (!may_wait_for_agent || data_pages > most_pages_without_agent || !create_userfaultfd(thread))
    start_agent(thread, waiter, meanwhile);
  for (const auto& [start, end] : data) watch(range_of(start, end - start));
}

// False if the program lacks the privilege or a free descriptor.
bool Space::create_userfaultfd(Borrowed& thread) {
  const i64 created = thread.call(mapping_, SYS_userfaultfd, {userfaultfd_flags});
  if (created < 0) return false;
  const posix::Descriptor process = linux_host::open_pidfd(thread.tracee().tid);
  const long taken = syscall(SYS_pidfd_getfd, process.get(), created, 0);
  use_userfaultfd(posix::Descriptor(static_cast<int>(posix::checked(taken, "take a descriptor"))));
  thread.call(mapping_, SYS_close, {static_cast<u64>(created)});
  return true;
}

void Space::start_agent(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile) {
  Agent& agent = agent_.emplace(thread, waiter, meanwhile, mapping_);
  if (faults() < 0) {
    const i64 created = create_userfaultfd(agent);
    if (created < 0) throw std::invalid_argument(why_no_userfaultfd(kernel_, -created));
    use_userfaultfd(agent.take(agents_faults_ = created));
  } else if (kernel_.can_move) {
    agents_faults_ = agent.give(faults()).value_or(no_descriptor);
  }
  if (hears_removals_ && !can_move())
    throw std::invalid_argument(
        "after io_uring, its limits and filters must allow three descriptors, socketpair and recvmsg");
  if (!has_scratch_) {
    // A page can be moved only to a mapping with its own protection.
    agent.add(SYS_mprotect,
              {scratch() + Agent::scratch_bytes, Agent::scratch_bytes, PROT_READ | PROT_WRITE | PROT_EXEC});
    agent.add(SYS_madvise, {scratch(), 2 * Agent::scratch_bytes, MADV_WIPEONFORK, 0, 0, agents_mark});
  }
  if (kernel_.can_drop_in_one_call) {
    const size_t opening = agent.add(SYS_pidfd_open, {agent.require("get a pid", SYS_getpid, {})});
    agent.run();
    agents_handle_ = agent.result(opening) < 0 ? no_descriptor : agent.result(opening);
  }
  agent.confine();
  if (!std::exchange(has_scratch_, true)) register_range(range_of(scratch(), 2 * Agent::scratch_bytes));
}

// Gives the agent's descriptor, or -errno.
i64 Space::create_userfaultfd(Agent& agent) const {
  const size_t direct = agent.add(SYS_userfaultfd, {userfaultfd_flags});
  agent.run();
  const i64 result = agent.result(direct);
  if (result >= 0 || kernel_.device.get() < 0) return result;
  const std::optional<u64> device = agent.give(kernel_.device.get());
  if (!device) return result;
  const u64 created =
      agent.require("create a userfaultfd", SYS_ioctl, {*device, new_userfaultfd_ioctl, userfaultfd_flags});
  agent.add(SYS_close, {*device});
  return static_cast<i64>(created);
}

void Space::use_userfaultfd(posix::Descriptor faults) {
  faults_ = std::move(faults);
  const u64 features = kernel_.features | (hears_removals_ ? UFFD_FEATURE_EVENT_REMOVE : 0);
  uffdio_api api{.api = UFFD_API, .features = features, .ioctls = 0};
  posix::checked(ioctl(faults_.get(), UFFDIO_API, &api), "set up a userfaultfd");
}

void Space::inherit(const Space& parent, posix::Descriptor faults) {
  faults_ = std::move(faults);
  mapping_ = parent.mapping_;
  has_scratch_ = parent.has_scratch_;
  heap_end = parent.heap_end;
  is_confined = parent.is_confined;
  hears_removals_ = parent.hears_removals_;
}

void Space::open_memory(pid_t pid) {
  if (is_forbidden(pid, "mem"))
    throw std::invalid_argument(
        "it is not dumpable or is another user's, for which `farseal run` needs root");
  const std::string path = proc_path(pid, "mem");
  memory_ = posix::Descriptor(posix::checked(open(path.c_str(), O_RDWR | O_CLOEXEC), "open ", path));
}

}  // namespace farseal::run
