#include "linux/run/space.h"

#include "base/posix/error.h"
#include "base/posix/log.h"
#include "base/posix/mapping.h"
#include "linux/run/proc.h"
#include "linux/userfault_ranges.h"

namespace farseal::run {
namespace {

using linux_host::copy_pages;
using linux_host::RangeResult;

constexpr u64 zeros_pages = 512;

}  // namespace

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
