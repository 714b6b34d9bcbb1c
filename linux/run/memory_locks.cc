// mlock makes far memory local, and munlock makes it far again. Locked memory is neither in the pager nor
// watched, and its ranges are remembered.
#include <sys/mman.h>
#include <sys/syscall.h>

#include "linux/run/supervisor.h"

namespace farseal::run {

void Supervisor::on_mlock(Call& call) {
  Space& space = call.space;
  const std::vector<Range> parts = space.far.paged_within(space.range_of(call[0], call[1]));
  u64 pages = 0;
  for (const Range& part : parts) pages += part.pages();
  if (pages == 0) return call.tracee.resume();
  if (pages > server_.local_pages()) return refuse(call, ENOMEM, "mlock of more memory than --local");

  // Like mlock itself, this can need more mappings than vm.max_map_count allows.
  const bool is_local =
      std::ranges::all_of(parts, [&](const Range& part) { return server_.make_local(space, part); });
  if (!is_local || complete(call, {}) != 0) {
    for (const Range& part : parts) make_far_where_unlocked(space, part);
  }
  is_local ? call.tracee.resume() : refuse(call, ENOMEM, nullptr);
}

void Supervisor::on_munlock(Call& call) {
  Space& space = call.space;
  const Range range = call.number() == SYS_munlockall ? space.whole() : space.range_of(call[0], call[1]);
  if (!space.far.locked_within(range).empty()) {
    if (complete(call, {}) == 0) {
      server_.make_far_again(space, range);
    } else {
      make_far_where_unlocked(space, range);
    }
  }
  call.tracee.resume();
}

// A call that failed may have done part of its work. MADV_COLD changes no byte, and refuses locked memory.
void Supervisor::make_far_where_unlocked(Space& space, const Range& range) {
  for (std::vector<Range> left = space.far.locked_within(range); !left.empty() && !space.is_dead();) {
    const Range part = left.back();
    left.pop_back();
    if (space.advise(part, MADV_COLD) == 0) {
      server_.make_far_again(space, part);
    } else if (part.pages() > 1) {
      const dilos::PageNumber middle = part.first + part.pages() / 2;
      left.insert(left.end(), {{part.first, middle}, {middle, part.end}});
    }
  }
}

}  // namespace farseal::run
