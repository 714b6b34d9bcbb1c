#include "linux/runtime.h"

#include <sys/mman.h>

#include "base/posix/error.h"
#include "base/posix/files.h"
#include "dilos/resize.h"
#include "linux/fault_signal.h"
#include "linux/fork/fork_handlers.h"
#include "linux/interpose/rebind.h"
#include "linux/system_call_watch.h"
#include "linux/thread_state.h"
#include "linux/worker.h"

namespace farseal::linux_host {
namespace {

constexpr size_t largest_region_bytes = 65536 * gib;

launch::Faults faults_for(launch::Options options) {
  if (const char* text = std::getenv("FARSEAL_FAULTS");
      !options.is_given("faults") && text != nullptr && *text != 0) {
    if (const Text fault = options.set("faults", text); !fault.empty())
      posix::fail("FARSEAL_FAULTS: ", fault);
  }
  return options.choice<launch::Faults>("faults");
}

std::shared_ptr<Watcher> watcher_for(const std::optional<launch::Options>& options) {
  const launch::Faults faults = faults_for(options.value_or(launch::Options(launch::library)));
  stop_watching_system_calls();
  if (faults == launch::Faults::signal_unchecked)
    return std::make_shared<Watcher>(FaultMode::signal, RawCalls::go_unseen);
  // Only a handler of a signal can yield to another unithread.
  if (faults == launch::Faults::signal || Attachment::takes_offer(options))
    return std::make_shared<Watcher>(FaultMode::signal);
  return std::make_shared<Watcher>(can_watch_system_calls() ? FaultMode::signal_first : FaultMode::thread);
}

}  // namespace

Runtime::Exclusive::Exclusive(Runtime& runtime) {
  if (const std::optional<FarRange> far = find_far_range(PageRange::of(this, 1));
      far && far->watcher == &runtime.watcher())
    stop_program(Text("a thread whose stack is in a far region cannot call fork(), or that region's pager"));
  if (runtime.fault_thread_) lock_ = std::unique_lock(*runtime.fault_thread_);
}

Runtime::Runtime(const std::optional<launch::Options>& options, std::shared_ptr<Watcher> watcher,
                 Origin* origin)
    : options_(options.value_or(launch::Options(launch::library))),
      watcher_(std::move(watcher)),
      origin_(origin),
      attachment_(options, 0, watcher_->mode() == FaultMode::thread ? SpareCore::no : SpareCore::yes),
      platform_(attachment_.dma_memory(), attachment_.block().status.counters),
      host_(platform_, *watcher_, origin, attachment_.block().status.counters),
      pager_(platform_, host_, attachment_.link(), attachment_.pager_settings(platform_),
             attachment_.block().status.counters) {
  host_.provide_frames(platform_, pager_.frames_in_flight());
  host_.has_forked = origin != nullptr;
  watcher_->pager = &pager_;
  if (options && options->is_given("stats")) {
    const std::string path(options->text("stats"));
    for (const std::string_view input :
         {options->text("credential"), options->text("nic-keys"), options->text("backing"),
          options->text("trace"), std::string_view("/proc/self/exe")})
      posix::refuse_overwrite(path.c_str(), std::string(input).c_str());
    stats_.emplace(path.c_str(), attachment_.block().status);
  }
  // The software RNIC, if it is in use, has the second core and seals already.
  if (watcher_->mode() == FaultMode::signal_first && attachment_.is_direct() && pager_.lane_count() > 1)
    host_.writer = &writer_.emplace(pager_, 1);
  if (watcher_->messaging() != nullptr) fault_thread_.emplace(pager_, host_, *watcher_, origin);
}

Runtime::Runtime(const launch::Options& options, std::shared_ptr<Watcher> watcher, Origin& origin)
    : Runtime(options, std::move(watcher), &origin) {}

Runtime::Runtime(const std::optional<launch::Options>& options)
    : Runtime(options, watcher_for(options), nullptr) {
  stand_in_front_of_c_library();
  follow_forks(*this);
  if (watcher_->mode() == FaultMode::signal) take_fault_signal();
  if (watcher_->mode() == FaultMode::signal_first) watch_system_calls(*watcher_);
  if (attachment_.launched())
    resize_listener_.emplace(attachment_.block().resize, [this](u64 bytes) { return resize(bytes); });
}

Runtime::~Runtime() {
  resize_listener_.reset();
  stop_watching_system_calls(watcher_.get());
  stop_following_forks(*this);
  stats_.reset();
  for (const auto& [start, region] : regions_) release(region);
  fault_thread_.reset();
  writer_.reset();
  pager_.keys().wipe_all();
}

void* Runtime::map(size_t bytes) {
  if (bytes == 0 || bytes > largest_region_bytes) {
    posix::fail("a region takes between 1 byte and ", largest_region_bytes / gib, " GiB, not ", bytes,
                " bytes");
  }
  const Unwatched unwatched;
  posix::Mapping region = reserve_unlocked(round_up(bytes, page_bytes));
  const PageRange pages = PageRange::of(region.data(), region.size());
  posix::checked(mprotect(region.data(), region.size(), PROT_READ | PROT_WRITE), "map ", bytes, " bytes");

  const std::lock_guard lock(regions_mutex_);
  regions_[pages.start()] = pages;
  const Exclusive exclusive(*this);
  if (watcher_->messages() != nullptr)
    settle(exclusive);  // the program may just have unmapped a region from here
  add_far_range({pages, pages.first, watcher_.get()});
  if (const i64 error = watcher_->userfault().watch(pages)) {
    remove_far_pages(pages, watcher_.get());
    regions_.erase(pages.start());
    posix::fail("cannot register a region with userfaultfd: ", std::strerror(static_cast<int>(-error)));
  }
  return region.release();
}

void Runtime::unmap(void* region) {
  const Unwatched unwatched;
  const std::lock_guard lock(regions_mutex_);
  const auto found = regions_.find(region);
  if (found == regions_.end()) {
    posix::fail(Hex{reinterpret_cast<u64>(region)}, " is not the start of one of this pager's regions");
  }
  release(found->second);
  regions_.erase(found);
}

// Parts that the program has unmapped or mapped over are no longer the region's.
void Runtime::release(PageRange region) {
  const Exclusive exclusive(*this);
  if (watcher_->messages() != nullptr) settle(exclusive);
  for_each_far_range(region, [&](const FarRange& far) {
    if (far.watcher != watcher_.get() || far.region != region.first) return;
    remove_far_pages(far.pages, far.watcher);  // first, which spares dropping the resident pages one by one
    pager_.discard(far.pages.first, far.pages.pages());
    watcher_->unwatch(far.pages);
    posix::raw_syscall(SYS_munmap, far.pages.start(), far.pages.bytes());
  });
}

void Runtime::prefetch(const void* start, size_t bytes) {
  if (bytes == 0) return;
  const PageRange pages = PageRange::of(start, bytes);
  for (const PageNumber page : {pages.first, pages.end - 1}) {
    if (const std::optional<FarRange> far = find_far_range(PageRange::one(page));
        !far || far->watcher != watcher_.get())
      posix::fail("the ", bytes, " bytes at ", Hex{reinterpret_cast<u64>(start)},
                  " are not in this pager's regions");
  }
  const Unwatched unwatched;
  const Exclusive exclusive(*this);
  pager_.hint(watcher_->messages() != nullptr ? 0 : this_thread.lane_in(pager_), pages.first, pages.pages());
}

Text Runtime::resize(u64 local_bytes) {
  const Unwatched unwatched;
  const std::lock_guard lock(resizing_);
  dilos::Resize resize(pager_, local_bytes);
  for (u64 turns = 0;; platform_.relax(turns++)) {
    const Exclusive exclusive(*this);  // for one step, so that the fault thread has its turns
    if (!resize.advance()) continue;
    if (resize.refusal().empty()) options_.set_local_bytes(local_bytes);  // for children of fork()
    return resize.refusal();
  }
}

void Runtime::settle(const Exclusive& /*exclusive*/) {
  watcher_->messages() != nullptr ? fault_thread_->settle() : pager_.settle();
}

void Runtime::evict_all() {
  const Unwatched unwatched;
  const Exclusive exclusive(*this);
  host_.must_evict_all = true;
  watcher_->messages() != nullptr ? fault_thread_->evict_all() : pager_.evict_all();
  host_.must_evict_all = false;
}

bool Runtime::can_be_inherited() {
  bool has_ranges = false;
  for_each_inherited_range([&](const FarRange& /*far*/) { has_ranges = true; });
  return has_ranges && watcher_->mode() == FaultMode::thread;
}

void Runtime::serve(farseal_handler handler, void* context) {
  if (!attachment_.launched()) {
    posix::fail(
        "no client can reach this pager: call farseal_open(NULL), and start the program with `farseal sweep "
        "--host linux --workload FILE.py -- PROGRAM` (docs/own-application.md) or farseal.node.ComputeNode");
  }
  if (serving_.exchange(true)) posix::fail("farseal_serve() has already been called for this pager");
  run_workers(platform_, {pager_, attachment_.block(), handler, context});
}

}  // namespace farseal::linux_host
