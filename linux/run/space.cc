#include "linux/run/space.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <sstream>

#include "base/posix/error.h"
#include "base/posix/log.h"
#include "base/posix/mapping.h"
#include "linux/descriptors.h"
#include "linux/run/filter.h"
#include "linux/run/proc.h"
#include "linux/userfault_ranges.h"

namespace farseal::run {
namespace {

using linux_host::copy_pages;
using linux_host::RangeResult;

constexpr u64 zeros_pages = 512;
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

}  // namespace

void Space::attach(Borrowed& thread, Waiter& waiter, const Waiter::Meanwhile& meanwhile,
                   bool may_wait_for_agent) {
  const pid_t pid = thread.tracee().tid;
  if (proc_link(pid, "ns/pid_for_children") != proc_link(pid, "ns/pid")) {
    throw std::invalid_argument(
        "its children would be in another pid namespace; fork first, as unshare --fork does");
  }
  const auto data = nameless_mappings(pid);
  u64 data_pages = 0;
  for (const auto& [start, end] : data) data_pages += (end - start) / page_bytes;
  heap_end = start_of_heap(pid);
  open_memory(pid);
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
  if (faults() >= 0) {
    agents_faults_ = agent.give(faults());
  } else if (const std::optional<u64> created = create_userfaultfd(agent)) {
    use_userfaultfd(agent.take(agents_faults_ = *created));
  } else {
    posix::fail(
        "it has lost the privilege to create a userfaultfd, and we have no /dev/userfaultfd to give it");
  }
  if (!has_scratch_) {
    // A page can be moved only to a mapping with its own protection.
    agent.add(SYS_mprotect,
              {scratch() + Agent::scratch_bytes, Agent::scratch_bytes, PROT_READ | PROT_WRITE | PROT_EXEC});
    agent.add(SYS_madvise, {scratch(), 2 * Agent::scratch_bytes, MADV_WIPEONFORK, 0, 0, agents_mark});
  }
  agents_handle_ =
      agent.require("open a pidfd", SYS_pidfd_open, {agent.require("get a pid", SYS_getpid, {})});
  agent.confine();
  if (!std::exchange(has_scratch_, true)) register_range(range_of(scratch(), 2 * Agent::scratch_bytes));
}

// Gives the agent's descriptor.
std::optional<u64> Space::create_userfaultfd(Agent& agent) const {
  const size_t direct = agent.add(SYS_userfaultfd, {userfaultfd_flags});
  agent.run();
  if (agent.result(direct) >= 0) return agent.result(direct);
  if (kernel_.device.get() < 0) return std::nullopt;
  const u64 device = agent.give(kernel_.device.get());
  const u64 created =
      agent.require("create a userfaultfd", SYS_ioctl, {device, new_userfaultfd_ioctl, userfaultfd_flags});
  agent.add(SYS_close, {device});
  return created;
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

Range Space::range_of(u64 address, u64 bytes) const {
  constexpr u64 limit = most_pages * page_bytes;
  address = std::min(address, limit);
  const u64 end = address + std::min(bytes, limit - address);
  return {first_page_ + address / page_bytes, first_page_ + round_up(end, page_bytes) / page_bytes};
}

void Space::register_range(const Range& range) const {
  uffdio_register request{.range = {range.address(), range.bytes()},
                          .mode = UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_WP,
                          .ioctls = 0};
  const int result = ioctl(faults(), UFFDIO_REGISTER, &request);
  const int error = errno;
  if (result < 0 && !has_agent() && is_ending()) throw Gone{};  // and no agent keeps its memory
  errno = error;
  posix::checked(result, "make the memory at ", Hex{range.address()}, " far (see vm.max_map_count)");
}

void Space::watch(const Range& range) {
  if (range.pages() == 0 || is_dead_) return;
  register_range(range);
  far.assign(range);
}

bool Space::unwatch(Range range) {
  range.is_locked = true;
  far.assign(range);
  uffdio_range request{range.address(), range.bytes()};
  const int result = ioctl(faults(), UFFDIO_UNREGISTER, &request);
  if (result < 0 && errno == ENOMEM) return false;
  posix::checked(result, "make the memory at ", Hex{range.address()}, " local");
  return true;
}

RangeResult Space::copy(const Range& range, const u8* contents, u64 mode) {
  if (hears_removals_) return request_and_listen(range, contents, mode);
  return copy_pages(faults(), range.address(), range.pages(), contents, mode);
}

// `request` takes the rest of the range, and says how far it got.
template <typename Request>
void Space::apply(const Range& range, const char* action, Request request) {
  for (dilos::PageNumber page = range.first; page < range.end && !is_dead_;) {
    const RangeResult result = request(Range{page, range.end});
    page += result.pages_done;
    if (result.error == 0) continue;
    if (result.error != -ESRCH && !is_dying_) {
      posix::fail("cannot ", action, " the far page at ", Hex{dilos::address_of(page)}, ": ",
                  std::strerror(static_cast<int>(-result.error)));
    }
    wake(page++);
  }
}

void Space::install(const Range& range, const u8* contents, bool writable) {
  apply(range, "install", [&](const Range& rest) {
    return copy(rest, contents + (rest.first - range.first) * page_bytes, writable ? 0 : UFFDIO_COPY_MODE_WP);
  });
}

void Space::install_zeros(const Range& range) {
  static const posix::Mapping zeros = posix::Mapping::anonymous(zeros_pages * page_bytes);
  apply(range, "install", [&](const Range& rest) {
    const RangeResult result = copy(rest.within({0, rest.first + zeros_pages}), zeros.data(), 0);
    // A page exists if another thread touched it before its mapping was watched.
    return result.error == -EEXIST ? RangeResult{result.pages_done + 1, 0} : result;
  });
}

void Space::install_shared_zeros(const Range& range) {
  uffdio_zeropage request{.range = {range.address(), range.bytes()}, .mode = 0, .zeropage = 0};
  if (hears_removals_ || ioctl(faults(), UFFDIO_ZEROPAGE, &request) != 0) install_zeros(range);
}

void Space::protect(const Range& range, bool against_writes) {
  apply(range, "change the protection of", [&](const Range& rest) {
    const u64 mode = against_writes ? UFFDIO_WRITEPROTECT_MODE_WP : 0;
    if (hears_removals_) return request_and_listen(rest, nullptr, mode);
    return linux_host::protect_pages(faults(), rest.address(), rest.pages(), mode);
  });
}

void Space::wake(dilos::PageNumber page) {
  uffdio_range request{dilos::address_of(page), page_bytes};
  ioctl(faults(), UFFDIO_WAKE, &request);
}

// A copy from memory that cannot be read changes nothing, and fails in another way where nothing is watched.
bool Space::is_watched(dilos::PageNumber page) const {
  static const posix::Mapping unreadable = posix::Mapping::reserved(page_bytes);
  uffdio_copy request{dilos::address_of(page), reinterpret_cast<u64>(unreadable.data()), page_bytes, 0, 0};
  while (ioctl(faults(), UFFDIO_COPY, &request) < 0 && errno == EAGAIN) {
    if (hears_removals_) read_messages();
    sched_yield();
  }
  return errno == EFAULT || errno == EEXIST;
}

bool Space::read(u64 address, void* into, size_t bytes) const {
  return pread(memory_.get(), into, bytes, static_cast<off_t>(address)) == static_cast<ssize_t>(bytes);
}

bool Space::write(u64 address, const void* from, size_t bytes) const {
  return pwrite(memory_.get(), from, bytes, static_cast<off_t>(address)) == static_cast<ssize_t>(bytes);
}

pid_t Space::thread_called(pid_t own_id) const {
  if (threads.contains(own_id)) return own_id;
  const auto found = std::ranges::find(threads, own_id, innermost_id);
  return found != threads.end() ? *found : own_id;
}

bool Space::is_ending() const {
  return std::ranges::all_of(threads, [](pid_t thread) { return Tracee{thread}.is_doomed(); });
}

void Space::lose_agent(bool is_reaped) {
  if (is_reaped && agent_) agent_->note_death();
  if (is_dead_.exchange(true) || threads.empty()) return;
  is_dying_ = true;
  const bool was_ending = is_ending();
  for (const pid_t thread : threads) kill(thread, SIGKILL);
  if (!was_ending)
    posix::log("process ", *threads.begin(), " was killed, because its farseal-agent has died");
}

}  // namespace farseal::run
