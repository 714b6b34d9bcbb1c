#include "linux/fault_messages.h"

#include <poll.h>

namespace farseal::linux_host {

using posix::raw_syscall;

bool FaultMessages::read() {
  std::array<uffd_msg, 16> room;  // NOLINT: filled below
  const std::span<const uffd_msg> messages = userfault_.read(room);
  for (const uffd_msg& message : messages) {
    const auto& [start, end] = message.arg.remove;
    if (message.event == UFFD_EVENT_REMOVE) {
      note_emptied(PageRange::of(start, end - start));
    } else if (message.event == UFFD_EVENT_UNMAP) {
      changes_.push_back({Change::Kind::unmapped, PageRange::of(start, end - start)});
    } else if (message.event == UFFD_EVENT_REMAP) {
      stop_program(Text("the far memory at ", Hex{message.arg.remap.from}, " cannot be moved with mremap()"));
    } else if (const auto& fault = message.arg.pagefault;
               static_cast<pid_t>(fault.feat.ptid) == keeper_.thread_id()) {
      keepers_fault_ = fault.address / page_bytes;
    } else {
      faults_.push_back({fault.address / page_bytes, static_cast<pid_t>(fault.feat.ptid),
                         (fault.flags & UFFD_PAGEFAULT_FLAG_WRITE) != 0,
                         (fault.flags & UFFD_PAGEFAULT_FLAG_WP) == 0});
    }
  }
  return !messages.empty();
}

// A report does not say whose it is. So the first one for a page counts as ours, and any other as the
// program's.
void FaultMessages::note_emptied(PageRange range) {
  const auto add = [this](PageRange part) {
    if (!part.empty()) changes_.push_back({Change::Kind::emptied, part});
  };
  for (OwnPage& own : own_pages_) {
    if (!range.contains(own.page) || !std::exchange(own.is_emptied, false)) continue;
    add({range.first, own.page});
    range.first = own.page + 1;
  }
  add(range);
}

bool FaultMessages::is_changing(PageNumber page) const {
  return std::ranges::any_of(changes_, [page](const Change& change) { return change.range.contains(page); });
}

bool FaultMessages::is_being_unmapped(PageNumber page) const {
  return std::ranges::any_of(changes_, [page](const Change& change) {
    return change.kind == Change::Kind::unmapped && change.range.contains(page);
  });
}

void FaultMessages::read_until_idle() {
  constexpr u64 turns_before_sleeping = 64;
  for (u64 idle_turns = 0; keeper_.is_working();) {
    idle_turns = read() ? 0 : idle_turns + 1;
    if (keepers_fault_) {
      const PageRange page = PageRange::one(*keepers_fault_);
      const auto own = std::ranges::find(own_pages_, page.first, &OwnPage::page);
      if (own == own_pages_.end() || own->contents == nullptr)
        stop_program(Text("Farseal's own thread faulted on the far page at ", Hex{page.address()}));
      const u8* contents = is_changing(page.first) ? zero_pages.data() : own->contents;
      if (userfault_.install(page, contents, false).error != -EAGAIN) {
        userfault_.wake(page);
        keepers_fault_.reset();
      }
    }
    if (idle_turns < turns_before_sleeping) {
      raw_syscall(SYS_sched_yield);
    } else {
      pollfd readable{userfault_.descriptor(), POLLIN, 0};
      raw_syscall(SYS_poll, &readable, 1, 1);
    }
  }
  read();  // of a munmap() that came just before the job's call
  own_pages_ = {};
}

FaultMessages::SharedCore::SharedCore(pid_t thread) {
  sched_getaffinity(0, sizeof(own_cores_), &own_cores_);
  cpu_set_t here;
  CPU_ZERO(&here);
  CPU_SET(sched_getcpu(), &here);
  for (const pid_t each : {0, thread}) sched_setaffinity(each, sizeof(here), &here);
}

FaultMessages::SharedCore::~SharedCore() { sched_setaffinity(0, sizeof(own_cores_), &own_cores_); }

}  // namespace farseal::linux_host
