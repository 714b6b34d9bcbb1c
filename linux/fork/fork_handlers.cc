// The pager is not stopped during a fork, since another handler of fork() may wait for a thread that faults.
// It only keeps its dirty pages. So an absent page's sealed copy is the same at the fork as in the snapshot
// before it, and Linux copies the resident pages itself.
#include "linux/fork/fork_handlers.h"

#include <list>
#include <mutex>

#include "base/posix/log.h"
#include "base/posix/uninherited_descriptor.h"
#include "linux/descriptors.h"
#include "linux/fault_signal.h"
#include "linux/fork/heir.h"
#include "linux/fork/snapshot.h"
#include "linux/runtime.h"
#include "linux/system_call_watch.h"

namespace farseal::linux_host {
namespace {

struct Parent {
  Runtime* runtime;
  std::list<Snapshot> snapshots;  // the newest first
  std::unique_ptr<Heir> heir;     // during a fork
};

// Never destroyed, since a thread may fork until the process is gone. A child starts with a new one.
struct Family {
  std::mutex mutex;  // held during a fork
  std::list<Parent> parents;
  std::vector<Heir*> heirs;  // this process's own, until they are among the parents
  std::vector<FarRange> ranges_at_fork;
  std::optional<posix::SignalsBlocked>
      quiet;  // in the child, absent pages read as zeros until they are watched
};

Family* family = nullptr;

u64 free_space(const std::list<Snapshot>& snapshots) {
  std::vector<bool> is_taken(u64{1} << dilos::space_number_bits);
  for (const Snapshot& snapshot : snapshots) is_taken[snapshot.space()] = true;
  const auto found = std::find(is_taken.begin() + 2, is_taken.end(), false);
  if (found == is_taken.end()) posix::fail("too many children");
  return found - is_taken.begin();
}

void set_forking(Runtime& runtime, bool is_forking) {
  runtime.host().keeps_dirty_pages = is_forking;
  runtime.host().has_forked = true;
  runtime.for_each_inherited_range([&](const FarRange& far) {
    posix::raw_syscall(SYS_madvise, far.pages.start(), far.pages.bytes(),
                       is_forking ? MADV_DOFORK : MADV_DONTFORK);
  });
}

void prepare_heir(Parent& parent) {
  parent.snapshots.remove_if([](const Snapshot& snapshot) { return snapshot.has_ended(); });
  Runtime& runtime = *parent.runtime;
  if (!runtime.can_be_inherited()) return;
  auto [parents_end, childs_end] = socket_pair(SOCK_STREAM);
  const u64 space = free_space(parent.snapshots);
  const Runtime::Exclusive exclusive(runtime);
  runtime.settle(exclusive);
  auto heir = std::make_unique<Heir>(runtime, std::move(childs_end));
  parent.snapshots.emplace_front(runtime, exclusive, space, std::move(parents_end));
  parent.heir = std::move(heir);
  set_forking(runtime, true);
}

void before_fork() {
  stop_watching_system_calls();
  family->mutex.lock();
  for (Heir* heir : std::exchange(family->heirs, {})) {
    if (Runtime* runtime = heir->runtime()) family->parents.push_back({runtime, {}, {}});
  }
  for (Parent& parent : family->parents) {
    try {
      prepare_heir(parent);
    } catch (const std::exception&) {
      // The child says so if it touches a region.
    }
  }
  family->quiet.emplace();
  family->ranges_at_fork.clear();
  for_each_far_range(all_pages, [](const FarRange& far) { family->ranges_at_fork.push_back(far); });
}

void in_parent() {
  for (Parent& parent : family->parents) {
    if (std::exchange(parent.heir, {}) == nullptr) continue;
    {
      const Runtime::Exclusive exclusive(*parent.runtime);
      set_forking(*parent.runtime, false);
    }
    try {
      parent.snapshots.front().serve();
    } catch (const std::exception& error) {
      posix::log("cannot start the thread that gives far pages to a child of fork(): ", error.what());
      parent.snapshots.pop_front();
    }
  }
  family->quiet.reset();
  family->mutex.unlock();
}

// The child has a hole where such a region was. An empty file mapped there turns each access into a SIGBUS
// that we can explain, and keeps other mappings out.
void guard_hole(PageRange pages) {
  const posix::Descriptor empty(memfd_create("farseal-not-inherited", MFD_CLOEXEC));
  posix::raw_syscall(SYS_mmap, pages.start(), pages.bytes(), PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED_NOREPLACE | MAP_NORESERVE, empty.get(), 0);
  add_far_range({pages, pages.first, nullptr});
  take_fault_signal();
}

void in_child() {
  Family& parents_family = *std::exchange(family, new Family);
  forget_far_ranges();
  for (const FarRange& far : parents_family.ranges_at_fork) {
    const auto is_its = [&](const Parent& parent) {
      return far.is_inherited && parent.heir && &parent.runtime->watcher() == far.watcher;
    };
    if (std::ranges::none_of(parents_family.parents, is_its)) guard_hole(far.pages);
  }
  for (Parent& parent : parents_family.parents) {
    // Each end of a socket must close when its own process ends.
    for (const Snapshot& snapshot : parent.snapshots) close(snapshot.descriptor());
    if (const Origin* origin = parent.runtime->origin()) close(origin->descriptor());
    close(parent.runtime->host().own_memory().descriptor());  // which would read the parent's keys
    if (parent.heir) family->heirs.emplace_back(parent.heir.release())->take_over();
  }
  parents_family.quiet.reset();
}

// At load, so that a child has its regions before the program's own handlers run in it.
[[gnu::constructor]] void register_handlers() {
  posix::UninheritedDescriptor().reset();  // which registers first, since a pager may need its handler's lock
  family = new Family;
  pthread_atfork(before_fork, in_parent, in_child);
}

}  // namespace

void follow_forks(Runtime& runtime) {
  const std::lock_guard lock(family->mutex);
  family->parents.push_back({&runtime, {}, {}});
}

void stop_following_forks(Runtime& runtime) {
  const std::lock_guard lock(family->mutex);
  family->parents.remove_if([&](const Parent& parent) { return parent.runtime == &runtime; });
}

}  // namespace farseal::linux_host
