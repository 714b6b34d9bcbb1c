#include "unikernel/process/limits.h"

#include "unikernel/files/descriptors.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/locking.h"
#include "unikernel/memory/mappings_lock.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

constexpr u64 largest_main_stack = 64 * gib;

constinit std::array<rlimit, RLIM_NLIMITS> limits = [] {
  std::array<rlimit, RLIM_NLIMITS> first{};
  first.fill({RLIM_INFINITY, RLIM_INFINITY});
  first[RLIMIT_STACK].rlim_cur = main_stack_bytes;
  first[RLIMIT_CORE].rlim_cur = 0;
  first[RLIMIT_NOFILE] = {65536, most_descriptors};
  first[RLIMIT_SIGPENDING] = {4096, 4096};
  first[RLIMIT_NICE] = first[RLIMIT_RTPRIO] = {0, 0};
  return first;
}();

u64 stack_bottom = main_stack_top - main_stack_bytes;

// What the kernel can really give, whoever asks.
u64 ceiling_on(int resource) {
  return resource == RLIMIT_NOFILE    ? most_descriptors
         : resource == RLIMIT_MEMLOCK ? lockable_bytes()
         : resource == RLIMIT_RTPRIO  ? 0
                                      : RLIM_INFINITY;
}

// As on Linux, a lower limit takes away nothing that has been used, and other mappings get in the way.
void fit_main_stack() {
  const ChangingMappings changing;
  const Region* lowest = regions().find(stack_bottom);
  if (lowest == nullptr || !regions().has_room()) return;
  u64 wanted =
      main_stack_top -
      round_down(std::clamp<u64>(soft_limit(RLIMIT_STACK), page_bytes, largest_main_stack), page_bytes);
  if (wanted < stack_bottom) {
    const std::span<const Region> others = regions().overlapping(wanted, stack_bottom);
    if (!others.empty()) wanted = others.back().end;
    if (wanted < stack_bottom) map_region({wanted, stack_bottom, lowest->protection});
  } else {
    wanted = std::min(wanted, lowest->end - page_bytes);
    pager().for_each_used(
        stack_bottom / page_bytes, (wanted - stack_bottom) / page_bytes,
        [&](u64 page, dilos::PageState /*state*/) { wanted = std::min(wanted, page * page_bytes); });
    if (wanted > stack_bottom) unmap_range(stack_bottom, wanted);
  }
  stack_bottom = wanted;
}

u64 data_bytes() {
  u64 total = 0;
  for (const Region& region : regions().overlapping(0, stack_bottom))
    total += region.is_data() ? region.end - region.start : 0;
  return total;
}

}  // namespace

rlimit limit_on(int resource) {
  const u64 ceiling = ceiling_on(resource);
  return {std::min(limits[resource].rlim_cur, ceiling), std::min(limits[resource].rlim_max, ceiling)};
}

i64 set_limit(int resource, const rlimit& wanted) {
  if (wanted.rlim_cur > wanted.rlim_max) return -EINVAL;
  if (wanted.rlim_max >
      (has_capability(CAP_SYS_RESOURCE) ? ceiling_on(resource) : limit_on(resource).rlim_max))
    return -EPERM;
  limits[resource] = wanted;
  if (resource == RLIMIT_STACK) fit_main_stack();
  return 0;
}

bool may_map_more(u64 bytes, bool is_data) {
  const u64 mapped = regions().mapped_bytes();
  // Linux counts only as much of the stack as has been used.
  if (!fits_within(mapped - std::min(mapped, main_stack_top - stack_bottom), bytes, soft_limit(RLIMIT_AS)))
    return false;
  return !is_data || may_have_more_data(bytes);
}

bool may_have_more_data(u64 bytes) {
  const u64 most = soft_limit(RLIMIT_DATA);
  return bytes == 0 || most == RLIM_INFINITY || fits_within(data_bytes(), bytes, most);
}

i64 bytes_within_file_limit(u64 offset, u64 bytes) {
  const u64 limit = soft_limit(RLIMIT_FSIZE);
  if (bytes == 0 || offset < limit) return static_cast<i64>(std::min(bytes, limit - offset));
  send_signal(&current_thread(), signal_info(SIGXFSZ, SI_USER));
  return -EFBIG;
}

i64 check_file_size(u64 bytes) {
  return bytes == 0 ? 0 : std::min<i64>(bytes_within_file_limit(bytes - 1, 1), 0);
}

void enforce_cpu_limit() {
  rlimit& seconds = limits[RLIMIT_CPU];
  if (seconds.rlim_cur == RLIM_INFINITY) return;
  const u64 used = process_cpu_time_ns() / ns_per_second;
  if (used < seconds.rlim_cur) return;
  send_signal(nullptr, signal_info(used >= seconds.rlim_max ? SIGKILL : SIGXCPU, SI_KERNEL));
  ++seconds.rlim_cur;  // so that the signal comes again each second
}

u64 main_stack_bottom() { return stack_bottom; }

void fit_new_main_stack() {
  stack_bottom = main_stack_top - main_stack_bytes;
  fit_main_stack();
}

}  // namespace farseal::kernel
