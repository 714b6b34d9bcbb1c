// Tells whether the kernel or a device holds a page, and so may write to it after the pager has copied it.
// Linux shows that only by failing to migrate the page, which mbind() asks for. Each call waits for every
// core, so it is slow however few pages it covers.
#pragma once

#include <linux/mempolicy.h>

#include "base/posix/socket.h"
#include "base/text.h"
#include "linux/kernel_version.h"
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

  // For a message that says why no page can be evicted.
  static const char* other_reason_for_staying();

  PinTest();

  // For dirty pages that are write-protected and copied, and for those that UFFDIO_MOVE has just taken out.
  bool applies_to_copied_pages() const { return setting_ != Setting::never; }
  bool applies_to_moved_pages() {
    return setting_ == Setting::always || (setting_ == Setting::automatic && holders_.may_exist());
  }

  // Before Linux 5.19 a write to a page that has been protected goes to a new page if the old one is held. So
  // pages are tested before their protection too, and a holder that comes in between has to be waited for.
  bool protection_parts_page_from_holder() const { return is_before_5_19_; }

  static bool is_allowed();
  // For pages of this process. The second leaves them with the test's memory policy.
  static bool finds_a_pin(PageRange range);
  static bool finds_a_pin_in_scratch(PageRange range);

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
  bool is_before_5_19_ = linux_is_older_than(5, 19);
  UnpinnedHolders holders_;
};

// For a held page that can neither leave nor be given back to the program.
class HolderWait {
 public:
  // Sleeps briefly. False once the holder has had its time to let go.
  bool goes_on() const;

  // Linux refuses to move a page back between mappings that differ.
  static Text cannot_put_back(u64 address) {
    return Text("the program locked the far page at ", Hex{address}, " or changed its protection",
                " just as that page was evicted, and the kernel or a device still holds it");
  }
  static Text cannot_unprotect(u64 address) {
    return Text("the kernel or a device took hold of the far page at ", Hex{address},
                " just as that page was evicted, and still holds it, which is safe only from Linux 5.19");
  }

 private:
  posix::Deadline deadline_{3'000'000'000};
};

}  // namespace farseal::linux_host
