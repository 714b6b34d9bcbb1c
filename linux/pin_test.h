// Tells whether the kernel or a device holds a page, and so may write to it after the pager has copied it.
// Linux shows that only by failing to migrate the page, which mbind() asks for. Each call waits for every
// core, so it is slow however few pages it covers.
#pragma once

#include <linux/mempolicy.h>

#include "base/text.h"
#include "linux/page_range.h"
#include "linux/unpinned_holders.h"

namespace farseal::linux_host {

// For one thread at a time. The constructor throws, and the rest is safe in a signal handler.
class PinTest {
 public:
  // No page counts as being on a node of MPOL_LOCAL's, so Linux migrates each one.
  static constexpr u64 policy = MPOL_LOCAL;
  static constexpr u64 flags = MPOL_MF_MOVE | MPOL_MF_STRICT;
  static constexpr const char* refusal =
      "dirty pages are safe to evict on this machine only after a test with mbind(), which is not allowed. "
      "Allow mbind and get_mempolicy (in Docker, --cap-add SYS_NICE), or see FARSEAL_PIN_TEST in the manual";

  // A moved page that is held goes back, which Linux refuses once the program has changed its protection.
  // The holder then has this long to let go.
  static constexpr u64 most_ms_to_let_go = 3000;
  static Text cannot_put_back(u64 address) {
    return Text("the program changed the protection of the far page at ", Hex{address},
                " just as that page was evicted, and the kernel or a device still holds it");
  }

  PinTest();

  // For dirty pages that are write-protected and copied, and for those that UFFDIO_MOVE has just taken out.
  bool applies_to_copied_pages() const { return setting_ != Setting::never; }
  bool applies_to_moved_pages() {
    return setting_ == Setting::always || (setting_ == Setting::automatic && holders_.may_exist());
  }

  static bool is_forbidden(i64 result) { return result == -ENOSYS || result == -EPERM; }
  static bool is_allowed();
  // For pages of this process that nobody can newly hold for writing.
  static bool finds_a_pin(PageRange range);

  // The test passes over a page that Linux's own swap has unmapped, though that may be held. Reading it is a
  // fault, which maps it again. So a copy is final only if this is true of it.
  template <typename Copy>
  static bool runs_without_a_fault(Copy copy) {
    const u64 before = faults_of_this_thread();
    copy();
    return faults_of_this_thread() == before;
  }

 private:
  enum class Setting : u8 { automatic, always, never };

  static u64 faults_of_this_thread();

  Setting setting_ = Setting::automatic;
  UnpinnedHolders holders_;
};

}  // namespace farseal::linux_host
