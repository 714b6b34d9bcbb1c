// Calls that empty or unmap far pages, for a pager whose faults always arrive as signals: such a pager cannot
// follow them through Linux. And syscall(), by which a program also sleeps on a futex of its own.
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdarg>

#include "base/posix/threads.h"
#include "farseal.h"
#include "linux/evictor.h"
#include "linux/interpose/holding.h"
#include "linux/kernel_additions.h"

namespace {

using namespace farseal;
using namespace linux_host;

using Arguments = std::array<u64, 6>;

// Calls visit(far) for the parts of the bytes whose pager must be told.
template <typename Visit>
void for_each_untold(u64 address, u64 bytes, Visit visit) {
  if (address % page_bytes != 0) return;  // Linux will refuse the call
  for_each_far_range(PageRange::of(address, bytes), [&](const FarRange& far) {
    if (far.watcher == nullptr || far.watcher->mode() != FaultMode::signal) return;
    const posix::SignalsBlocked quiet;  // a handler that faulted would wait for locks that this thread holds
    visit(far);
  });
}

void empty(const FarRange& far) { far.watcher->pager->discard(far.pages.first, far.pages.pages()); }

void give_up(const FarRange& far) {
  empty(far);
  remove_far_pages(far.pages, far.watcher);
  far.watcher->userfault().unwatch(far.pages);
}

// Older kernels skip the rest of a mapping that another thread splits while the call waits for the fault
// thread. They have reported those pages, so only resident ones can be left, and a single page cannot be
// split.
void empty_skipped(PageRange range, u32 advice) {
  for_each_far_range(range, [&](const FarRange& far) {
    if (far.watcher == nullptr || far.watcher->mode() != FaultMode::thread || far.watcher->pager == nullptr)
      return;
    far.watcher->pager->for_each_used(
        far.pages.first, far.pages.pages(), [&](PageNumber page, dilos::PageState state) {
          if (state != dilos::PageState::remote && is_present(page))
            posix::raw_syscall(SYS_madvise, page * page_bytes, page_bytes, advice);
        });
  });
}

// Linux gets only the pages that no pager empties itself. The first error is returned.
i64 empty_in_parts(u64 address, u64 bytes, u32 advice) {
  i64 result = 0;
  u64 done = 0;
  const auto pass_on_until = [&](u64 end) {
    const i64 error = posix::raw_syscall(SYS_madvise, address + done, end - done, advice);
    if (result == 0) result = error;
  };
  const bool wraps = bytes > ~address - page_bytes;  // Linux will refuse the call
  for_each_untold(address, wraps ? 0 : bytes, [&](const FarRange& far) {
    pass_on_until(far.pages.address() - address);
    empty(far);
    done = far.pages.address() + far.pages.bytes() - address;
  });
  pass_on_until(std::max(bytes, done));
  if (result == 0 && advice != MADV_FREE && bytes > page_bytes)
    empty_skipped(PageRange::of(address, bytes), advice);
  return result;
}

// To Linux a region is always MADV_DONTFORK, but for the length of a fork() that Farseal follows.
void after_fork_advice(u64 address, u64 bytes, bool is_inherited) {
  for_each_far_range(PageRange::of(address, bytes), [&](FarRange far) {
    posix::raw_syscall(SYS_madvise, far.pages.start(), far.pages.bytes(), MADV_DONTFORK);
    far.is_inherited = is_inherited;
    add_far_range(far);
  });
}

i64 advise(u64 address, u64 bytes, u32 advice) {
  if (empties_memory(advice)) return empty_in_parts(address, bytes, advice);
  // The pager is told of neither, and a child's or a guard's absent pages would keep their bytes.
  if ((advice == MADV_WIPEONFORK || advice == advice_guard_install) &&
      find_far_range(PageRange::of(address, bytes)))
    return -EINVAL;
  const i64 result = posix::raw_syscall(SYS_madvise, address, bytes, advice);
  if (advice == MADV_HUGEPAGE) {  // which the test for pins may pass over
    for_each_far_range(PageRange::of(address, bytes), [](const FarRange& far) {
      posix::raw_syscall(SYS_madvise, far.pages.start(), far.pages.bytes(), MADV_NOHUGEPAGE);
    });
  }
  if (result == 0 && (advice == MADV_DONTFORK || advice == MADV_DOFORK))
    after_fork_advice(address, bytes, advice == MADV_DOFORK);
  return result;
}

// Returns -errno. It avoids the C library, whose look-up may allocate: an allocator calls these while it
// starts.
i64 call_linux(long number, const Arguments& arguments) {
  const auto [a, b, c, d, e, f] = arguments;
  if (number == SYS_madvise) return advise(a, b, static_cast<u32>(c));
  std::optional<Holding> holding;
  if (number == SYS_munmap || (number == SYS_mmap && (d & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED)) {
    for_each_untold(a, b, give_up);
  } else if (number == SYS_mremap) {
    if (find_far_range(PageRange::of(a, b))) return -EINVAL;
    if ((d & MREMAP_FIXED) != 0) for_each_untold(e, c, give_up);
  } else if (const auto operation = static_cast<u32>(b) & ~FUTEX_CLOCK_REALTIME;
             number == SYS_futex && operation != FUTEX_WAKE_PRIVATE) {
    holding.emplace(reinterpret_cast<u32*>(a),
                    operation != FUTEX_WAIT_PRIVATE && operation != FUTEX_WAIT_BITSET_PRIVATE);
  }
  return posix::raw_syscall(number, a, b, c, d, e, f);
}

long call(long number, const Arguments& arguments) {
  const i64 result = call_linux(number, arguments);
  if (result >= 0 || result < -4095) return result;
  errno = static_cast<int>(-result);
  return -1;
}

template <typename... Values>
long call_with(long number, Values... values) {
  return call(number, {(u64)values...});  // the C cast takes pointers and integers alike
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

FARSEAL_API int madvise(void* start, size_t bytes, int advice) noexcept {
  return static_cast<int>(call_with(SYS_madvise, start, bytes, advice));
}

FARSEAL_API int munmap(void* start, size_t bytes) noexcept {
  return static_cast<int>(call_with(SYS_munmap, start, bytes));
}

FARSEAL_API void* mmap(void* start, size_t bytes, int protection, int flags, int file,
                       off_t offset) noexcept {
  return reinterpret_cast<void*>(call_with(SYS_mmap, start, bytes, protection, flags, file, offset));
}
[[gnu::alias("mmap")]] FARSEAL_API void* mmap64(void*, size_t, int, int, int, off_t) noexcept;

FARSEAL_API void* mremap(void* start, size_t bytes, size_t new_bytes, int flags, ...) noexcept {
  va_list rest;
  va_start(rest, flags);
  void* new_start = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return reinterpret_cast<void*>(call_with(SYS_mremap, start, bytes, new_bytes, flags, new_start));
}

FARSEAL_API long syscall(long number, ...) noexcept {
  Arguments arguments{};
  va_list rest;
  va_start(rest, number);
  for (u64& argument : arguments) argument = va_arg(rest, u64);
  va_end(rest);
  return call(number, arguments);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
