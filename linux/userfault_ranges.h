// userfaultfd's calls on a range of pages, which may lie in several mappings. Linux refuses such a range with
// ENOENT: UFFDIO_COPY always, and UFFDIO_WRITEPROTECT before 6.4. Both functions are safe in a signal
// handler.
#pragma once

#include "base/bytes.h"

namespace farseal::linux_host {

struct RangeResult {
  u64 pages_done = 0;  // from the start of the range
  i64 error = 0;       // -errno for the page after those, or 0 if the whole range is done
};

// Linux says EAGAIN while it reports a change of the mappings. A caller that is the one to read such reports
// must not wait for the end of that.
enum class OnChange : bool { wait, give_up };

// `faults` is the userfaultfd, and `mode` has the ioctl's own flags.
RangeResult copy_pages(int faults, u64 address, u64 pages, const u8* contents, u64 mode,
                       OnChange on_change = OnChange::wait);
RangeResult protect_pages(int faults, u64 address, u64 pages, u64 mode, OnChange on_change = OnChange::wait);

}  // namespace farseal::linux_host
